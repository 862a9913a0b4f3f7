"""Means over the seeds of a sweep, and their formatting for a paper."""
