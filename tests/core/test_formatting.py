"""A printed bound is rounded outward, so that it is still a bound."""

import math

import pytest

from radjax._core.formatting import format_confidence, format_lower_bound, format_upper_bound


@pytest.mark.parametrize(
    ("value", "lower", "upper"),
    [
        (0, "0", "0"),
        (0.1, "0.1", "0.1"),
        (2 / 3, "0.6666", "0.6667"),
        (-2 / 3, "-0.6667", "-0.6666"),
        (0.99999, "0.9999", "1"),
        (math.nextafter(0.5, 1), "0.5", "0.5001"),
        (123_456, "1.234e+05", "1.235e+05"),
    ],
)
def test_bounds_are_rounded_outward_to_four_digits(value, lower, upper):
    assert format_lower_bound(value) == lower
    assert format_upper_bound(value) == upper


def test_printed_bounds_enclose_values_of_any_magnitude(rng):
    for value in rng.normal(size=500) * 10.0 ** rng.integers(-40, 40, 500):
        lower = float(format_lower_bound(value))
        upper = float(format_upper_bound(value))
        assert lower <= value <= upper
        assert upper - lower <= 1.001e-3 * abs(value)


def test_format_upper_bound_formats_infinity_as_a_word():
    assert format_upper_bound(math.inf) == "infinity"


def test_format_confidence_never_rounds_to_certainty():
    assert format_confidence(0.05) == "95%"
    assert format_confidence(1e-7) == "99.99999%"
    assert format_confidence(1e-20) == "1 - 1e-20"
