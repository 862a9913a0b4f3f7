"""Size limits. Each size is checked before the memory for it is allocated."""

import contextlib
from collections.abc import Iterator

lazy import psutil

MAX_COLUMN_COUNT = 10**7
MAX_WORKBOOK_BYTES = 2**32  # uncompressed
MIN_CHECKED_BYTES = 2**24  # smaller sizes always fit, which saves the import of psutil


def get_memory_bytes() -> int:
    return psutil.virtual_memory().total


def check_fits(byte_count: float, description: str = "reading it") -> None:
    """Raise ValueError above the host's memory. Unlike `_core.memory`, it imports no JAX."""
    if byte_count > MIN_CHECKED_BYTES and byte_count > (memory_bytes := get_memory_bytes()):
        raise ValueError(
            f"{description} would take {byte_count / 2**30:,.1f} GiB, but the limit is this "
            f"machine's memory, {memory_bytes / 2**30:,.1f} GiB; a .npy file may be larger"
        )


def check_dense_size(row_count: int, column_count: int) -> None:
    """Reserve two float64 copies, since selecting rows or columns makes a second one."""
    check_width(column_count)
    check_fits(
        16 * row_count * column_count,
        f"reading it as a dense {row_count:,} x {column_count:,} matrix",
    )


def check_workbook_size(byte_count: int) -> None:
    if byte_count > MAX_WORKBOOK_BYTES:
        raise ValueError(
            f"it unpacks to {byte_count / 2**30:,.1f} GiB, but the limit is "
            f"{MAX_WORKBOOK_BYTES >> 30} GiB"
        )


def check_width(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(f"it has {column_count:,} columns, but the limit is {MAX_COLUMN_COUNT:,}")


@contextlib.contextmanager
def translate_errors(format_name: str) -> Iterator[None]:
    """Convert the many exception types that libraries raise for a damaged file to ValueError."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"it is damaged, or is not {format_name} ({cause:.200})") from error
