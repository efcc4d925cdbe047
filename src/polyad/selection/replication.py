"""The evidence that further fits give on a rank: halves of the samples, and held-out folds."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from polyad.constraints.combined import FREE
from polyad.constraints.nonnegative import Nonnegative
from polyad.diagnostics import validation
from polyad.diagnostics.halves import (
    Predictions,
    SplitHalf,
    compare_halves,
    compare_slices,
    dealt,
    dealt_slices,
)
from polyad.diagnostics.noise import Noise
from polyad.engine.problem import Plan
from polyad.inputs.slices import OpenedSlices, slice_sums
from polyad.inputs.tensor import Tensor
from polyad.selection.evidence import Evidence
from polyad.selection.verdict import ABOVE_NOISE, NEARLY_REPLICATED, WELL_ABOVE_NOISE

_FOLDS = 5
_LEAST_SAMPLES = 8  # that are halved unasked


class Replication:
    """The replicates of one tensor. Each rank's are fitted once, with a generator of their own."""

    def __init__(self, tensor: Tensor, plan: Plan, mode: int, noise: Callable[[int], Noise]):
        self.tensor, self.mode, self.noise = tensor, mode, noise
        self.samples = np.flatnonzero(self._cells())
        self.size, self.seed = len(self.samples), int(plan.rng.integers(2**63))
        # Replicates only check a rank, so their effort is ours to choose.
        self.plan = validation.loosened(plan._replace(starts=None))
        self.matches: dict[int, float] = {}
        self.errors_of_halves, self.errors_of_folds = {0: 1.0}, {0: 1.0}

    def added(self, evidence: list[Evidence], halves: bool | None, folds: bool) -> list[Evidence]:
        """`evidence` with what `select_rank` was asked for."""
        if halves is None or halves:
            evidence = [self._with_halves(each, bool(halves)) for each in evidence]
        return list(map(self._with_folds, evidence)) if folds else evidence

    def _with_halves(self, evidence: Evidence, is_asked: bool) -> Evidence:
        """Unasked, a rank gets none if the samples are too few, or if it only fits noise."""
        can_halve = self.tensor.data.in_one_array and len(self.plan.modes) > 2
        rank, has_enough = evidence.rank, self.size >= _LEAST_SAMPLES
        if not (is_asked or (can_halve and has_enough and evidence.signal_to_white > ABOVE_NOISE)):
            return evidence
        evidence = _predicting(evidence, self._error_of_halves)
        match = self.matches[rank]
        if match >= NEARLY_REPLICATED and evidence.signal_to_noise < WELL_ABOVE_NOISE:
            turns = np.arange(self.size)
            order = self.samples[turns // 2 + turns % 2 * math.ceil(self.size / 2)]
            far = self._compared(rank, self._dealt(order))
            evidence = evidence._replace(far_halves=float(far.components.min()))
        return evidence._replace(split_half=match)

    def _with_folds(self, evidence: Evidence) -> Evidence:
        """`evidence` with the errors of cross-validation in place of any others."""
        return _predicting(evidence, self._error_of_folds)._replace(is_cross_validated=True)

    @functools.cached_property
    def _even_and_odd(self) -> list[Any]:
        return list(self._dealt(self.samples))

    @functools.cached_property
    def _predictions(self) -> Predictions:
        return Predictions(
            self.tensor, self._planned(), self.mode, [self.samples[::2], self.samples[1::2]]
        )

    def _error_of_halves(self, rank: int) -> float:
        if rank not in self.errors_of_halves:
            halves = self._compared(rank, self._even_and_odd)
            self.matches[rank] = float(halves.components.min())
            self.errors_of_halves[rank] = self._predictions.error(
                [m._flat() for m in halves.models[0]]
            )
        return self.errors_of_halves[rank]

    def _error_of_folds(self, rank: int) -> float:
        if rank not in self.errors_of_folds:
            # The plan is new each time, so that all ranks have the same folds.
            self.errors_of_folds[rank] = self._validated(rank, self._planned())[0]
        return self.errors_of_folds[rank]

    def _cells(self) -> np.ndarray:
        """How many each sample has."""
        return self.tensor.slice_cells(self.mode)

    def _dealt(self, order: np.ndarray) -> Iterable[Any]:
        return dealt(self.tensor, self.mode, order[None])

    def _compared(self, rank: int, copies: Iterable[Any]) -> SplitHalf:
        return compare_halves(self.tensor, rank, self._planned(rank), self.mode, copies)

    def _validated(self, rank: int, plan: Plan) -> validation.Found:
        along = validation.correlated_mode(self.noise(rank), self.tensor)
        return validation.held_out_error(self.tensor, rank, plan, _FOLDS, along)

    def _planned(self, key: int = 0) -> Plan:
        return self.plan._replace(rng=np.random.default_rng([self.seed, key]))


class SlicesReplication(Replication):
    """The same for PARAFAC2. One half's columns predict the other's rows, each on its own."""

    def __init__(self, given: OpenedSlices, plan: Plan, noise: Callable[[int], Noise]):
        self.given = given
        super().__init__(given.tensor, plan, 0, noise)

    @functools.cached_property
    def _predictions(self) -> Predictions:
        is_positive = all(mode.nonnegative for mode in self.plan.modes[:2])
        modes = FREE.adding(Nonnegative()) if is_positive else FREE, FREE
        halves = [self.given.rows_of(self.samples[half::2]) for half in (0, 1)]
        return Predictions(self.tensor, self._planned()._replace(modes=modes), 0, halves)

    def _cells(self) -> np.ndarray:
        return slice_sums(self.tensor.slice_cells(0), self.given.heights)

    def _dealt(self, order: np.ndarray) -> Iterable[Any]:
        return dealt_slices(self.given, order[None])

    def _compared(self, rank: int, copies: Iterable[Any]) -> SplitHalf:
        return compare_slices(rank, self._planned(rank), copies)

    def _validated(self, rank: int, plan: Plan) -> validation.Found:
        return validation.held_out_of_slices(self.given, rank, plan, _FOLDS, False)


def _predicting(evidence: Evidence, error: Callable[[int], float]) -> Evidence:
    own, below = error(evidence.rank), error(evidence.rank - 1)
    return evidence._replace(held_out_error=own, previous_held_out_error=below)
