"""Exact tables of sign patterns, for small integer samples that need not be in general position."""

import itertools

import numpy as np


def enumerate_sign_patterns(features, offset=0):
    """Return the (n, patterns) signs of `features @ w + offset`, with +1 at zero.

    The features and the offset are small integers, in at most three columns together. The signs of
    each face of the arrangement are those of a vertex, with its zeros filled in by other vertices.
    """
    is_affine = np.any(offset)
    columns = np.column_stack([features, offset]) if is_affine else np.asarray(features)
    columns = np.pad(columns, ((0, 0), (0, 3 - columns.shape[1]))).astype(int)
    # The axes make the arrangement essential, and one of them holds the offset's coefficient.
    normals = np.vstack([columns, np.eye(3, dtype=int)])
    vertices = np.array([np.cross(a, b) for a, b in itertools.permutations(normals, 2)])
    vertex_signs = faces = np.unique(np.sign(vertices @ normals.T), axis=0).astype(np.int8)
    for _ in range(2):
        composed = np.where(faces[:, None] != 0, faces[:, None], vertex_signs)
        composed = composed.reshape(-1, len(normals))
        codes = composed @ 3 ** np.arange(len(normals))
        faces = composed[np.unique(codes, return_index=True)[1]]
    if is_affine:
        faces = faces[faces[:, len(columns) + np.shape(features)[1]] > 0]
    return np.unique(np.where(faces[:, : len(columns)] >= 0, 1.0, -1.0), axis=0).T
