"""The release. A Space runs the package without installing it, and so without its metadata."""

__version__ = "0.1.0"
