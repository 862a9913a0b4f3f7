"""Readers that convert a data file to one array. Nothing here imports JAX."""
