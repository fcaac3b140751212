"""Accuracy and speed benchmarks. The committed results are in `results/`."""
