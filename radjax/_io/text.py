"""Decompression and decoding of a text file."""

import importlib
import io
import re
from pathlib import Path, PurePosixPath
from typing import IO
lazy import zipfile

from charset_normalizer import from_bytes

from .formats import check_text_signature, check_text_suffix
from .limits import check_fits, translate_errors
from .options import ReadOptions
from .selection import format_list

# In order of precedence. UTF-16 and UTF-32 need a byte-order mark, and Latin-1 decodes any bytes.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
MAX_NUL_COUNT = 2  # in the first 1,024 characters; more indicate binary data
CHUNK_BYTES = 2**24
MAX_COMPRESSION_RATIO, MIN_BOMB_BYTES = 1000, 2**28
_DECOMPRESSORS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY&SY": "bz2",
    rb"\xfd7zXZ": "lzma",
    rb"\x28\xb5\x2f\xfd": "zstd",
}
_AUXILIARY_MEMBER = r"(?i)(.*/)?(\.|__MACOSX/|readme|licen[cs]e|index$).*|.*(/|\.(md|pdf|names))"


def read_content(path: Path) -> tuple[bytes, list[str]]:
    """The decompressed bytes, and the notes."""
    check_fits(3 * path.stat().st_size)
    content, notes = _decompress(path.read_bytes())
    check_text_signature(content)
    check_fits(_estimate_memory(content))
    return content, notes


def decode_lines(content: bytes, options: ReadOptions) -> tuple[list[str], list[str]]:
    """The lines, without their terminators, and the notes."""
    notes = []
    encodings = [options.encoding] if options.encoding else ENCODINGS
    option = options.format_option("encoding")
    # chunk_size=0 disables the language statistics, which on tables often prefer a code page to
    # valid UTF-8.
    best = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if best is None or (text := str(best)).count("\0", 0, 1024) > MAX_NUL_COUNT:
        expected = options.encoding or "UTF-8, Windows-1252, or UTF-16 with a byte-order mark"
        raise ValueError(
            f"it is not text in {expected}; if it is text, set {option} to its encoding"
        )
    if not (options.encoding or best.encoding.startswith("utf")):
        notes.append(
            f"the text is not UTF-8 and is decoded as {best.encoding}; {option} sets another "
            "encoding"
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.split("\n"), notes


def _estimate_memory(content: bytes) -> int:
    """The bytes, their text, and a string and a dictionary entry for each line."""
    sample = content[: 2**20]
    return len(content) * (3 + 200 * sample.count(b"\n") // max(len(sample), 1))


def _decompress(content: bytes) -> tuple[bytes, list[str]]:
    source = io.BytesIO(content)
    for signature, name in _DECOMPRESSORS.items():
        if re.match(signature, content):
            stream = importlib.import_module(f"compression.{name}").open(source)
            return _read_stream(stream, source, len(content)), []
    if not content.startswith((b"PK\3\4", b"PK\5\6")):
        return content, []
    with translate_errors("a zip archive"):
        archive = zipfile.ZipFile(source)
    names = archive.namelist()
    tables = [name for name in names if not re.fullmatch(_AUXILIARY_MEMBER, name)]
    if len(tables) != 1:
        raise ValueError(
            f"the zip archive has {len(tables)} data files ({format_list(tables)}); extract one"
        )
    check_text_suffix(PurePosixPath(tables[0]))
    check_fits(3 * archive.getinfo(tables[0]).file_size, "decompressing and reading it")
    with translate_errors("a zip archive with no password"):
        stream = archive.open(tables[0])
    notes = [f"only {tables[0]} is read from the archive"] if len(names) > 1 else []
    return _read_stream(stream, source, len(content)), notes


def _read_stream(stream: IO[bytes], source: io.BytesIO, compressed_bytes: int) -> bytes:
    """Read all of `stream`, extrapolating its size so as to reject a decompression bomb early."""
    chunks = []
    memory_bytes = 0
    while True:
        with translate_errors("a complete compressed file"):
            chunks.append(stream.read(CHUNK_BYTES))
        if len(chunks[-1]) < CHUNK_BYTES:
            return b"".join(chunks)
        memory_bytes += _estimate_memory(chunks[-1])
        check_fits(memory_bytes * compressed_bytes / source.tell(), "decompressing and reading it")
        if len(chunks) * CHUNK_BYTES > max(
            MIN_BOMB_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes
        ):
            raise ValueError(
                f"it expands more than {MAX_COMPRESSION_RATIO:,}-fold, like a decompression bomb; "
                "decompress it first"
            )
