"""A model as a graph of operations, and the upper bounds that follow from it."""
