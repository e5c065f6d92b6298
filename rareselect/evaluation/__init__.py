"""Lift, calibration and metrics, streamed over every labelled row."""
