"""The installed release."""

import importlib.metadata

__version__ = importlib.metadata.version("radjax")
