"""Classes built from other classes, each with the rules that bound it by its operands."""
