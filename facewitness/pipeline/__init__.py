"""The scan: from detected faces to signals, tracks and verdicts."""
