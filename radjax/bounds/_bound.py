"""The result type of the risk theorems."""


class Bound(float):
    """A risk bound: a float that also holds the named terms that add up to it.

    Attributes:
        terms: The value of each term, by name. The observed loss comes first.

    Examples:
        >>> from radjax import bounds
        >>> bound = bounds.holdout(errors=5, n=100)
        >>> round(bound, 3), list(bound.terms)
        (0.102, ['holdout error', 'confidence'])
    """

    terms: dict[str, float]

    def __new__(cls, terms: dict[str, float]) -> Bound:
        terms = {name: float(term) for name, term in terms.items()}
        bound = super().__new__(cls, sum(terms.values()))
        bound.terms = terms
        return bound

    def __reduce__(self) -> tuple[type[Bound], tuple[dict[str, float]]]:
        return Bound, (self.terms,)
