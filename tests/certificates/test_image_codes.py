"""The fixed features of images, and the codes of linear models on them."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import radjax as rj
from radjax._certificates.codes import codec, image_features
from radjax._certificates.codes.arithmetic_coder import ArithmeticDecoder
from radjax._certificates.codes.image_features import (
    EdgeFeatures,
    ImageLayout,
    RidgeFeatures,
    list_image_layouts,
)
from radjax._certificates.codes.images import QuantizedImageReadout
from radjax._certificates.codes.layers import QuantizedLayer, Readout


def compute_values(features, x):
    return np.hstack([values.copy() for _, values in features.generate_chunks(x)]).T


def build_windows(side, cell_count):
    centers = (np.arange(cell_count) + 0.5) * side / cell_count
    weights = np.maximum(1 - abs(np.arange(side) + 0.5 - centers[:, None]) * cell_count / side, 0)
    return weights / weights.sum(1, keepdims=True)


def compute_expected_ridge_features(image):
    """The definition, for one image of shape (channels, height, width)."""
    roots = np.sqrt(image - min(image.min(), 0))
    step = roots.max() / 255
    levels = np.rint(roots / step)
    roots, gray = step * levels, step * np.rint(levels.mean(0))
    padded = np.pad(gray, 1, "edge")
    left, right, up, down = padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]
    dx, dy = right - left, down - up
    maps = [*roots / 2, dx - abs(dy), -dx - abs(dy), dy - abs(dx), -dy - abs(dx)]
    maps += [2**0.5 * np.minimum(*pair) for pair in itertools.product((dx, -dx), (dy, -dy))]
    for total, sign in itertools.product((left + right, up + down), (1, -1)):
        maps.append(sign * (total - 2 * gray) / 2**0.5)
    vertical, horizontal = (np.rint(128 * build_windows(side, 7)) / 128 for side in gray.shape)
    fine = vertical @ np.maximum(maps, 0) @ horizontal.T
    coarse = build_windows(7, 3) @ fine @ build_windows(7, 3).T
    return np.sqrt(np.hstack([fine.reshape(-1, 49), coarse.reshape(-1, 9)])).ravel()


def draw_description(rng, features, class_count):
    output_count, output_layout = (1, 0) if class_count == 2 else (class_count, class_count)
    shape = features.feature_count + 1, output_count
    table = rng.integers(-9, 10, shape) * (rng.random(shape) < 0.03)
    layer = QuantizedLayer.from_table(table, np.full(features.feature_count, -2))
    return QuantizedImageReadout(Readout(layer, output_layout, class_count), features)


@pytest.mark.parametrize(
    "layout", [ImageLayout(8, 8), ImageLayout(9, 20, 3), ImageLayout(11, 8, 4, True)]
)
def test_ridge_features_match_their_definition_in_every_chunk(layout, rng, monkeypatch):
    monkeypatch.setattr(image_features, "CHUNK_PIXELS", 3 * layout.height * layout.width)
    images = rng.random((8, layout.channel_count, layout.height, layout.width))
    images[[1, 7]] -= 0.5
    x = (np.moveaxis(images, 1, -1) if layout.is_channels_last else images).reshape(8, -1)
    original = x.copy()
    expected = list(map(compute_expected_ridge_features, images))
    np.testing.assert_allclose(compute_values(RidgeFeatures(layout), x), expected, atol=1e-6)
    assert (x == original).all()


def test_ridge_features_have_exact_sums_in_float32_for_every_side():
    windows = [
        np.rint(image_features.WINDOW_SUM * build_windows(side, 7)) for side in range(8, 257)
    ]
    max_sum = max(weights.sum(1).max() for weights in windows)
    assert 2 * image_features.MAX_LEVEL * max_sum**2 < 2**24


def test_edge_features_of_a_ramp_have_one_direction():
    ramp = np.tile(4.0 * np.arange(28), (1, 28))
    maps = compute_values(EdgeFeatures(ImageLayout(28, 28)), ramp)[0, : 11 * 49].reshape(11, 7, 7)
    np.testing.assert_allclose(maps[0, 3, 3], np.sqrt(4 * 13.5))
    np.testing.assert_allclose(maps[1], 2)
    assert not maps[2:, :, 1:-1].any()


@pytest.mark.parametrize("class_count", [2, 3])
def test_image_codes_round_trip_in_every_layout(class_count, rng):
    layouts = list_image_layouts(192)
    assert len(layouts) == 4 + 2 * 2 + 2
    for features in [*map(RidgeFeatures, layouts), *map(EdgeFeatures, layouts[-2:])]:
        description = draw_description(rng, features, class_count)
        code = codec.encode_description(description, 192, class_count)
        # No other kind of description, stored or only counted, has these prefixes.
        assert code.startswith("11110001" if isinstance(features, RidgeFeatures) else "1111001")
        assert codec.compute_information_bits(description, 192, class_count) <= len(code)
        decoded = codec.code_description(ArithmeticDecoder(code + "101"), None, 192, class_count)
        assert decoded.features == features
        for arrays in zip(
            decoded.readout.dequantize(), description.readout.dequantize(), strict=True
        ):
            np.testing.assert_array_equal(*arrays)
        with pytest.raises(ValueError, match="not a model of images"):
            rj.decode(code, 10, class_count)


def test_decode_rejects_the_prefix_of_a_model_in_words():
    with pytest.raises(ValueError, match="not a model of images"):
        rj.decode("11110000" + "01" * 20, 64, 2)


def test_decoded_image_model_takes_any_dtype_and_sparse_rows(rng):
    description = draw_description(rng, RidgeFeatures(ImageLayout(8, 8)), 3)
    model = rj.decode(codec.encode_description(description, 64, 3), 64, 3)
    x = rng.integers(256, size=(5, 64), dtype=np.uint8)
    expected = model.decision_function(x.astype(float))
    for rows in x, x.reshape(5, 8, 8).astype(np.float16), sparse.csr_array(x), x.tolist():
        np.testing.assert_allclose(model.decision_function(rows), expected)
