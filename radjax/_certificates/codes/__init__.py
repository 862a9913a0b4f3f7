"""A prefix-free code for quantized models.

The decoder is given the feature count and the class count, and no data.
"""
