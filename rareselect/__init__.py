"""Find what predicts a rare event in a huge panel."""
