"""A validated sample that keeps the pandas DataFrame from which it was converted."""

from typing import Any

import numpy as np

from .arrays import convert_to_table


class FrameRows(np.ndarray):
    """The numeric values of `frame`. An array that is derived from this one has no frame."""

    frame: Any = None


def convert_to_frame_rows(name: str, frame: Any, allow_text: bool) -> FrameRows:
    """Validate a DataFrame. With `allow_text`, a non-numeric column becomes integer codes."""
    numeric_frame = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if allow_text and dtype.kind not in "biuf":
            numeric_frame.isetitem(index, frame.iloc[:, index].factorize()[0])
    rows = np.asarray(convert_to_table(name, numeric_frame)).view(FrameRows)
    rows.frame = frame
    return rows
