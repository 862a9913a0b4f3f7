"""Kernel functions, and the balls of their reproducing kernel Hilbert spaces."""
