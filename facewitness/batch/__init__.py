"""Scan many files, locally or on Ray, with a journal for resuming."""
