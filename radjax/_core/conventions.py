"""The three normalizations of a complexity that the literature uses."""

from typing import NamedTuple

from . import checks


class Convention(NamedTuple):
    """A draw has the value (factor / n) * sup_f sum_i s_i f(x_i).

    If `absolute`, the supremum is of the absolute value of the sum.
    """

    name: str
    factor: int
    absolute: bool


_CONVENTIONS = {
    "bartlett": Convention("bartlett", 2, True),
    "koltchinskii": Convention("koltchinskii", 1, True),
    "mohri": Convention("mohri", 1, False),
}


def get_convention(name: str) -> Convention:
    return _CONVENTIONS[checks.validate_choice("convention", name, _CONVENTIONS)]
