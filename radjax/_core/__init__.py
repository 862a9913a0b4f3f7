"""Validation, array conversion, numerics and formatting."""
