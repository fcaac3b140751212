"""Export checkpoints as a model bundle."""
