"""Fonts for the characters of a label that Matplotlib's default font does not have."""

import contextlib
import warnings
from collections.abc import Iterator

import matplotlib
from matplotlib import font_manager

from ..._io.selection import print_note

# Fonts with Chinese, Japanese or Korean glyphs on Linux, macOS and Windows.
_FALLBACK_FAMILIES = (
    "Noto Sans CJK JP",
    "Droid Sans Fallback",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
)


@contextlib.contextmanager
def use_fallback_fonts() -> Iterator[None]:
    """Add the installed fallback fonts, and replace the warnings for missing glyphs by one note."""
    installed = set(font_manager.get_font_names())
    families = ["sans-serif", *(name for name in _FALLBACK_FAMILIES if name in installed)]
    with (
        matplotlib.rc_context({"font.family": families}),
        warnings.catch_warnings(record=True) as records,
    ):
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    glyph_records = [record for record in records if str(record.message).startswith("Glyph ")]
    if glyph_records:
        print_note(f"the figures show boxes for some characters: {glyph_records[0].message}")
    for record in records:
        if record not in glyph_records:
            warnings.warn_explicit(record.message, record.category, record.filename, record.lineno)
