"""The HTTP API. It does not import Gradio."""
