"""Results for fixed keys match the record, up to the rounding of another CPU or compiler."""

import json

import pytest

from tests.support.reference_cases import CASES, RECORD_PATH, flatten_values

RECORD = json.loads(RECORD_PATH.read_text())
DEFAULT_CASES = ("exact/l1", "exact/sum", "searched/trees", "certificate/tree", "monitor/relu")


def get_tolerance(case, name):
    """Rounding can move a search to another local optimum, but not a proved bound."""
    if name.startswith("compress") or "from_below" in name:
        return {"rel": 0.1, "abs": 0.02}
    if case.startswith("searched") and name not in ("closed_form", "signed upper_bound"):
        return {"rel": 0.05, "abs": 0.01}
    return {"rel": 2e-3, "abs": 1e-6}


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[] if case in DEFAULT_CASES else pytest.mark.slow) for case in CASES],
)
def test_results_match_the_record(case):
    assert flatten_values(CASES[case]()) == {
        name: pytest.approx(value, nan_ok=True, **get_tolerance(case, name))
        for name, value in RECORD[case].items()
    }
