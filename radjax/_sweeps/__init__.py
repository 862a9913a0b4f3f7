"""Sweeps: from a config to a directory of stored results and reports."""
