"""Detection of unsupported formats, so that they are never misread as text or plain Parquet."""

import itertools
import re
from pathlib import Path, PurePath

_REMEDY = "save the table as CSV, .xlsx, Parquet or .npy"
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_UNSUPPORTED_SUFFIXES = (
    ".xls",
    ".xlsb",
    ".ods",
    ".pkl",
    ".pickle",
    ".pt",
    ".json",
    ".jsonl",
    ".ndjson",
    ".mtx",
)
_UNSUPPORTED_SIGNATURES = {
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"(?s).{4}\0\0\0\0\{": "a safetensors file",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1\0|FEA1\0": "a Feather or Arrow file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\xd0\xcf\x11\xe0": "an .xls file or a workbook with a password",
    rb"\x80[\2-\5]": "a Python pickle",
    rb"%%MatrixMarket": "a Matrix Market file",
    rb"%PDF-": "a PDF file",
    rb"RD[XAB][23]\n|X\n\0\0\0": "an R data file",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"(?s).{257}ustar[ \0]": "a tar archive",
    rb"PAR1\x15|\x93NUMPY": "a Parquet or .npy file that is compressed or has the wrong suffix",
}
# A table format lists its current files and deleted rows in metadata. These paths match that
# metadata.
_TABLE_FORMAT_MARKERS = {
    "_delta_log": "Delta Lake",
    "metadata/*.metadata.json*": "Apache Iceberg",
    ".hoodie": "Apache Hudi",
    "snapshot/snapshot-[0-9]*": "Apache Paimon",
    "ducklake-*.parquet": "DuckLake",
    "_spark_metadata": "Spark Structured Streaming",
    "_committed_[0-9]*": "Databricks transactional",
    "delta_0[0-9][0-9][0-9][0-9][0-9][0-9]_[0-9]*": "Hive transactional",
}


def check_text_suffix(path: PurePath) -> None:
    if path.suffix.lower() in _COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{suffix} files are not supported; {_REMEDY}")


def check_text_signature(content: bytes) -> None:
    if b"\0" in content[:1024] or content.startswith((b"%", b"\x80")):
        for signature, description in _UNSUPPORTED_SIGNATURES.items():
            if re.match(signature, content):
                raise ValueError(f"it is {description}, which is not supported; {_REMEDY}")


def check_plain_directory(directory: Path) -> None:
    """Reject a directory that is a versioned table, contains one, or is a partition of one."""
    directory = directory.resolve()
    for pattern, name in _TABLE_FORMAT_MARKERS.items():
        parent_matches = (path for parent in directory.parents for path in parent.glob(pattern))
        if marker := next(itertools.chain(directory.rglob(pattern), parent_matches), None):
            raise ValueError(
                f"{marker} shows that this is {name} data, whose files can hold deleted, replaced "
                "or uncommitted rows; load the table with that format's own reader, and save it "
                "as one Parquet file"
            )
