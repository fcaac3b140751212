"""Data set loaders and the face cache, shared by training and evaluation."""
