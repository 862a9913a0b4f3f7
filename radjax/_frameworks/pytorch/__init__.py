"""The translation of a PyTorch module to JAX, through the ATen operators that it calls."""
