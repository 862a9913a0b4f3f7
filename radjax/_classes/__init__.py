"""Function classes: their suprema on a sample, and the bounds that are proved for them."""
