"""Labelled files, metrics and calibration fitting, without torch."""
