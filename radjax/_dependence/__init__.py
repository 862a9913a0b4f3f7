"""The independent units of a sample: declared groups, and tests for dependence between rows."""
