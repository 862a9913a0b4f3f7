"""Feed-forward networks with norm-bounded layers."""
