"""Simultaneous confidence intervals for the means of a table's columns."""
