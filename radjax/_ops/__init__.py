"""Device computations on a batch of multipliers."""
