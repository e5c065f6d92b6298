"""Fit a long card to a guide's risks in place of the labels. docs/guide.md has the method."""
