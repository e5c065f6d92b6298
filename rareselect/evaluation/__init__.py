"""A model and data in; lift, calibration, metrics and drift out, streamed over every row."""
