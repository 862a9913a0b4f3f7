"""Importing radjax leaves JAX's configuration and the environment unchanged."""

import subprocess
import sys

import pytest

PROGRAM = """
import os
import jax

before = dict(jax.config.values), dict(os.environ)
import radjax as rj

for name in rj.__all__:
    getattr(rj, name)
assert before == (jax.config.values, dict(os.environ))
"""


@pytest.mark.slow
def test_loading_every_public_name_changes_no_setting():
    """The one exception, in XLA_FLAGS, is inherited here; test_jax_settings.py covers it."""
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
