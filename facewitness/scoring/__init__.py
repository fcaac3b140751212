"""Convert raw scores to probabilities and verdicts, with NumPy only."""
