"""The check that keeps a localized class out of the theorems, which need a fixed class."""

import jax


def depends_on_sample(cls: object) -> bool:
    """Whether `cls` is localized, or holds a localized class at any depth."""

    def is_localized(node: object) -> bool:
        return getattr(type(node), "is_localized", False) is True

    return any(map(is_localized, jax.tree.leaves(cls, is_localized)))


def check_fixed_class(description: str, is_sample_dependent: bool) -> None:
    if is_sample_dependent:
        raise ValueError(
            f"the members of {description} depend on the sample through rj.localize, but "
            "expected() and the theorems of rj.bounds need a class that is fixed before the sample "
            "is drawn; estimate the class without rj.localize"
        )
