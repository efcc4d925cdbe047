"""Matching the components of one model with those of another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.constraints.combined import FREE
from polyad.inputs.arrays import following
from polyad.inputs.labels import matched_factors
from polyad.kernels.arrays import product
from polyad.models.cp import CP
from polyad.models.given import as_components, as_cp, in_numpy
from polyad.models.model import Model
from polyad.solvers.cp.components import normalised
from polyad.system.checks import mode_indexes


class Components(NamedTuple):
    """A CP model on the host, with unit columns and weights that are not negative."""

    weights: np.ndarray
    factors: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, model: Any) -> "Components":
        """The components of ``(weights, factors)``."""
        weights, factors = model
        weights, rows = in_numpy(weights), [in_numpy(factor).T for factor in factors]
        if not all(np.isfinite(part).all() for part in (weights, *rows)):
            raise ValueError("The model holds NaN or infinite values.")
        norms, (first, *others) = normalised(rows)
        first = first * phases(weights)[:, None]
        return cls(np.abs(weights) * norms, tuple(unit.T for unit in (first, *others)))

    @classmethod
    def given(cls, model: object) -> "Components":
        """The components of a user's CP or PARAFAC2 model."""
        return cls.of(as_components(model))

    def congruences(self) -> np.ndarray:
        """``(rank, rank)``: for each two components, the product of their cosines in all modes."""
        return np.asarray(product(self.cosines(self, range(len(self.factors)))).real)

    def cosines(self, other: "Components", modes: Sequence[int]) -> list[np.ndarray]:
        """For each of `modes`, those between our columns and the other's."""
        return [self.factors[mode].conj().T @ other.factors[mode] for mode in modes]

    def paired(
        self, other: "Components", modes: Sequence[int], weighted: bool = False
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Which of ours go with which of the other's, and the factor match score."""
        from scipy.optimize import linear_sum_assignment

        scores = np.abs(product(self.cosines(other, modes)))
        if weighted:
            low, high = (f.outer(self.weights, other.weights) for f in (np.minimum, np.maximum))
            scores *= np.divide(low, high, out=np.ones_like(low), where=high > 0)
        ours, theirs = linear_sum_assignment(scores, maximize=True)
        return ours, theirs, min(float(scores[ours, theirs].mean()), 1.0)


def phases(values: np.ndarray) -> np.ndarray:
    """Signs, or complex phases, with 1 for zero."""
    return np.where(values == 0, 1, np.sign(values))


def factor_match_score(
    a: object, b: object, *, consider_weights: bool = True, skip_modes: Any = ()
) -> float:
    """How alike two CP models are, from 0 to 1, whatever their order, scaling and signs.

    Each pair of matched components scores the product of its cosines in all modes, and the result
    is their mean. Of two ranks, the smaller sets the number of pairs.

    Parameters
    ----------
    consider_weights
        Also multiply by the ratio of the smaller weight to the larger. This is left out once a
        mode is skipped, since a weight depends on every mode.
    skip_modes
        A mode, or several, not to compare, such as that of the samples.

    Examples
    --------
    >>> a = ([2], [[[1], [0]], [[1], [0]]])
    >>> b = ([1], [[[-1], [0]], [[3], [4]]])
    >>> round(polyad.diagnostics.factor_match_score(a, b, consider_weights=False), 3)
    0.6
    """
    a = as_components(a, "a")
    other, modes = _comparable(a, as_components(b, "b"), skip_modes)
    weighted = consider_weights and len(modes) == len(a.factors)
    return Components.of(a).paired(other, modes, weighted)[2]


def align(model: object, reference: object, *, skip_modes: Any = ()) -> CP:
    """The same model, with its components in the order and with the signs of `reference`'s.

    Components with no match come last. Constrained and fixed modes keep their signs. Of the others,
    the first that is skipped, or else the first, takes up the changes.
    """
    model = as_cp(model)
    target, modes = _comparable(model, as_cp(reference, "reference"), skip_modes)
    ours, theirs, _ = Components.of(model).paired(target, modes)
    by_reference = np.argsort(theirs)
    ours, theirs = ours[by_reference], theirs[by_reference]
    turns = {mode: np.ones(model.rank, target.factors[0].dtype) for mode in modes}
    for mode in modes:
        columns = in_numpy(model.factors[mode])[:, ours]
        turns[mode][ours] = phases(np.vecdot(columns.T, target.factors[mode].T[theirs]))
    return turned(model, turns, np.r_[ours, np.setdiff1d(np.arange(model.rank), ours)])


def matched(model: CP, reference: CP, skip_modes: Any) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Which of the reference's components the model has, and by mode its unit columns for them."""
    own, modes = _comparable(reference, model, skip_modes)
    target = Components.of(reference)
    places, order, _ = target.paired(own, modes)
    units = {mode: own.factors[mode][:, order] for mode in modes}
    cosines = {m: np.vecdot(units[m].T, target.factors[m].T[places]) for m in modes}
    return places, {mode: units[mode] * phases(cosines[mode]) for mode in modes}


def fixing_order(model: Model) -> list[object]:
    """The model's constraints that depend on the order of its components."""
    return [item for mode in model.constraints or () for item in mode if not item.may_reorder]


def turned(
    model: CP, turns: dict[int, np.ndarray], order: np.ndarray, absorber: int | None = None
) -> CP:
    """`model` with columns multiplied by phases, which one mode undoes, and put in `order`."""
    if (bound := fixing_order(model)) and np.any(order != np.arange(model.rank)):
        raise ValueError(
            f"The components cannot be reordered, since {bound[0]} treats each in its own way. "
            "Align the reference to this model instead, or pass polyad.CP(*model)."
        )
    factors = [in_numpy(factor) for factor in model.factors]
    free = [m for m, c in enumerate(model.constraints or [FREE] * len(factors)) if c.may_flip]
    absorber, *others = sorted(free, key=lambda mode: (mode != absorber, mode in turns)) or [0]
    for mode in set(others) & set(turns):
        turn = turns[mode] if np.iscomplexobj(factors[0]) else phases(turns[mode].real)
        factors[mode], factors[absorber] = factors[mode] * turn, factors[absorber] / turn
    return with_arrays(model, in_numpy(model.weights)[order], [f[:, order] for f in factors])


def with_arrays(model: CP, weights: np.ndarray, factors: Sequence[np.ndarray]) -> CP:
    """`model` with other arrays, which go where its own are."""
    with model._precision():
        placed = tuple(following(factor, model.factors[0], "factors") for factor in factors)
        return model._with(weights=following(weights, model.weights, "weights"), factors=placed)


def _comparable(model: CP, other: CP, skip_modes: Any) -> tuple[Components, list[int]]:
    """The other's components, laid out like the model's, and the modes to compare."""
    order = len(model.factors)
    if len(other.factors) != order:
        raise ValueError(f"One model has {order} modes and the other has {len(other.factors)}.")
    skipped = mode_indexes(skip_modes, order, "mode to skip", model.names or other.names)
    modes = [mode for mode in range(order) if mode not in skipped]
    if not modes:
        raise ValueError("skip_modes leaves no mode to compare.")
    factors = [in_numpy(factor) for factor in other.factors]
    sizes = dict(zip(other.names, other.shape, strict=False))
    for mode in modes:
        size = sizes.get(model.names[mode], other.shape[mode]) if model.names else other.shape[mode]
        if size != model.shape[mode]:
            raise ValueError(
                f"Mode {mode} has size {model.shape[mode]} in one model and {size} in the other. "
                f"To compare the rest, pass skip_modes={mode}."
            )
    strict = [mode in modes for mode in range(order)]
    factors = matched_factors(other, factors, model.labels, strict, "One model's factor")
    return Components.of((other.weights, factors)), modes
