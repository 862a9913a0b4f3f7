"""One rule for each operation, which bounds the displacement of its result."""
