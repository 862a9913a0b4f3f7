"""Risk bounds, norms and logs inside a training loop."""
