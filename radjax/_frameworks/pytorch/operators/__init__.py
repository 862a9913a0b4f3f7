"""JAX implementations of ATen operators. Each takes the arguments of its schema, in order."""
