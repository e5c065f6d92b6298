"""Fit a long card to a boosted model's risks, which are less noisy than the labels."""
