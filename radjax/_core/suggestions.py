"""Spelling suggestions for error messages."""

from collections.abc import Collection
lazy from difflib import get_close_matches


def describe_unknown_name(
    kind: str, name: str, candidates: Collection[str], default_hint: str | None = None
) -> str:
    """Return an error message that suggests the candidate most similar to `name`.

    If none is similar, the message ends with `default_hint`, or else lists all candidates.
    """
    if matches := get_close_matches(name, candidates, n=1):
        hint = f"did you mean {matches[0]!r}?"
    else:
        hint = default_hint or f"the choices are: {', '.join(candidates) or 'none'}"
    return f"there is no {kind} {name!r}; {hint}"
