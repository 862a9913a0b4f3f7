"""The persistent cache of compiled programs that the command line and sweeps use."""

import contextlib
import os
from collections.abc import Iterator

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

MAX_CACHE_BYTES = 2**30  # beyond this, JAX deletes the least recently used programs


@contextlib.contextmanager
def use_compilation_cache(enabled: bool = True) -> Iterator[None]:
    """Store JAX's compiled programs in the user's cache directory, unless JAX has another set.

    JAX's settings are restored on exit. If the directory is not writable, nothing is cached.
    """
    settings = _choose_settings(enabled)
    previous = {name: jax.config.values[name] for name in settings}
    _apply_settings(settings)
    try:
        yield
    finally:
        _apply_settings(previous)


def _choose_settings(enabled: bool) -> dict[str, object]:
    if not enabled:
        return {"jax_enable_compilation_cache": False}
    config = jax.config.values
    if config["jax_compilation_cache_dir"] or not config["jax_enable_compilation_cache"]:
        return {}
    directory = platformdirs.user_cache_path("radjax", appauthor=False)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files are executable code
    except OSError:
        return {}
    if not os.access(directory, os.W_OK):
        return {}
    return {
        "jax_compilation_cache_dir": str(directory),
        "jax_compilation_cache_max_size": MAX_CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }


def _apply_settings(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    if settings:
        compilation_cache.reset_cache()  # JAX reads these settings only at its first compilation
