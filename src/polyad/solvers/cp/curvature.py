"""The Gauss–Newton matrix JᵀWJ of a real CP model, applied without a pass over the data.

It takes the weights to vary along two modes at most. That is exact for scatter bands and missed
visits, and close for random holes. Its parts are rank × rank matrices with the entries of a mode
along their last axis, which has length 1 if they share one: ``(starts, rank, rank, entries)``.
"""

from collections.abc import Sequence

from polyad.backend import Array, namespace
from polyad.data.questions import Pattern
from polyad.kernels.arrays import product, total
from polyad.kernels.side_by_side import by_entry_product
from polyad.solvers.cp.components import Factors

Terms = dict[int | None, Array]
"""What each mode contributes to another's matrix. The key None stands for the pattern's modes."""


class Curvature:
    """That at `factors`. Its `blocks` are the Gram matrices of each mode's normal equations."""

    def __init__(self, factors: Factors, pattern: Pattern | None) -> None:
        self.factors, self.pattern, self.xp = factors, pattern, namespace(factors[0])
        self.varying = pattern.modes if pattern else ()
        self.sums = self._weighted_sums(pairs := self._pairs(factors))
        terms = self._terms(pairs, self.sums, self.varying[:1])
        self.blocks = [product(each.values()) for each in terms]
        self.cofactors = [
            {key: product([t for k, t in each.items() if k != key] or [1.0]) for key in each}
            for each in terms
        ]

    def coupled(self, moves: Sequence[Array]) -> list[Array]:
        """What the other modes' moves add to each mode's equations, by the product rule."""
        pairs = self._pairs(moves)
        changes = self._terms(pairs, self._weighted_sums(pairs), self.varying)
        return [
            times(total(cofactors[key] * change for key, change in each.items()), factor)
            for each, cofactors, factor in zip(changes, self.cofactors, self.factors, strict=True)
        ]

    def _pairs(self, others: Sequence[Array]) -> list[Array]:
        """Each component times each of `others`, summed along modes where no weight varies."""
        return [
            f[:, :, None, :] * g[:, None, :, :] if mode in self.varying else (f @ g.mT)[..., None]
            for mode, (f, g) in enumerate(zip(self.factors, others, strict=True))
        ]

    def _weighted_sums(self, pairs: Sequence[Array]) -> dict[int, Array]:
        """For each of the pattern's modes, the other one's pairs as its entries see them."""
        if self.pattern is None:
            return {}
        weights, (a, b) = self.pattern.weights[:, None, ...], self.pattern.modes
        return {a: pairs[b] @ weights.mT, b: pairs[a] @ weights}

    def _terms(
        self, pairs: Sequence[Array], sums: dict[int, Array], moved: Sequence[int]
    ) -> list[Terms]:
        even: Terms = {m: each for m, each in enumerate(pairs) if m not in self.varying}
        if not moved:
            return [{m: t for m, t in even.items() if m != mode} for mode in range(len(pairs))]
        both = total(self.xp.vecdot(pairs[m], self.sums[m]) for m in moved)[..., None]
        return [
            {m: t for m, t in even.items() if m != mode} | {None: sums.get(mode, both)}
            for mode in range(len(pairs))
        ]


def times(matrices: Array, rows: Array) -> Array:
    """Each entry's matrix times its column of `rows`."""
    if matrices.shape[3] == 1:
        return matrices[..., 0] @ rows
    return by_entry_product(matrices, rows)
