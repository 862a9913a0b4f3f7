"""Framework-independent representations of fitted models, and the readers that build them."""
