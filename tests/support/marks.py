"""Marks for the parameters that run only with --slow."""

import pytest


def mark_slow(*values, id=None):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)
