"""From a user's Equinox, Flax NNX or PyTorch model to a pure JAX function of its weights."""
