"""One adapter for each framework, from its models to a model representation."""
