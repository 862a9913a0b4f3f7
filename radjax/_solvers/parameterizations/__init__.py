"""Coordinates for the members of a function class on a sample."""
