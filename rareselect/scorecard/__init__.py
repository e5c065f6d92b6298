"""Fit a scorecard: cut features into rules, choose among them, and give them whole points."""
