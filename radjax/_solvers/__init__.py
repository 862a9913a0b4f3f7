"""Solvers that maximize a correlation with multipliers over a set of parameters."""
