"""Bag-of-words rows."""

import numpy as np
from scipy import sparse


def draw_documents(rng, row_count, column_count, mean_length=12, exponent=1.0):
    """Return word counts with Zipf columns and geometric lengths from 0, and noisy labels."""
    lengths = rng.geometric(1 / (mean_length + 1), row_count) - 1
    frequencies = np.arange(1.0, column_count + 1) ** -exponent
    ranks = rng.choice(column_count, lengths.sum(), p=frequencies / frequencies.sum())
    fixed = np.random.default_rng(0)
    columns = fixed.permutation(column_count)[ranks]
    rows = np.repeat(np.arange(row_count), lengths)
    indices = rows.astype(np.int32), columns.astype(np.int32)
    x = sparse.csr_array((np.ones(len(rows)), indices), (row_count, column_count))
    scores = x @ fixed.normal(size=column_count) + 0.3 * rng.normal(size=row_count)
    return x, (scores > 0).astype(int)
