"""Short descriptions of a model: a quantization box that contains it, or a compressed model."""
