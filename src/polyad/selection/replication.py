"""The evidence that further fits give on a rank: halves of the samples, and held-out folds."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from polyad.diagnostics import validation
from polyad.diagnostics.halves import Copies, Predictions, SplitHalf, compare_halves, dealt
from polyad.diagnostics.noise import Noise
from polyad.engine.problem import Plan
from polyad.inputs.tensor import Tensor
from polyad.selection.evidence import Evidence
from polyad.selection.verdict import ABOVE_NOISE, NEARLY_REPLICATED, WELL_ABOVE_NOISE

_FOLDS = 5
_LEAST_SAMPLES = 8  # that are halved unasked


class Replication:
    """The replicates of one tensor. Each rank's are fitted once, with a generator of their own."""

    def __init__(self, tensor: Tensor, plan: Plan, mode: int, noise: Callable[[int], Noise]):
        self.tensor, self.mode, self.noise = tensor, mode, noise
        self.samples = np.flatnonzero(tensor.slice_cells(mode))
        self.size, self.seed = len(self.samples), int(plan.rng.integers(2**63))
        # Replicates only check a rank, so their effort is ours to choose.
        self.plan = validation.loosened(plan._replace(starts=None))
        self.matches: dict[int, float] = {}
        self.errors_of_halves, self.errors_of_folds = {0: 1.0}, {0: 1.0}

    def with_halves(self, evidence: Evidence, is_asked: bool) -> Evidence:
        """Unasked, a rank gets none if the samples are too few, or if it only fits noise."""
        rank, data = evidence.rank, self.tensor.data
        can_halve = data.in_one_array and self.size >= _LEAST_SAMPLES and len(data.shape) > 2
        if not (is_asked or (can_halve and evidence.signal_to_white > ABOVE_NOISE)):
            return evidence
        evidence = _predicting(evidence, self._error_of_halves)
        match = self.matches[rank]
        if match >= NEARLY_REPLICATED and evidence.signal_to_noise < WELL_ABOVE_NOISE:
            turns = np.arange(self.size)
            order = self.samples[turns // 2 + turns % 2 * math.ceil(self.size / 2)]
            far = self._compared(rank, dealt(self.tensor, self.mode, order[None]))
            evidence = evidence._replace(far_halves=float(far.components.min()))
        return evidence._replace(split_half=match)

    def with_folds(self, evidence: Evidence) -> Evidence:
        """`evidence` with the errors of cross-validation in place of any others."""
        return _predicting(evidence, self._error_of_folds)._replace(is_cross_validated=True)

    @functools.cached_property
    def _even_and_odd(self) -> list[Copies]:
        return list(dealt(self.tensor, self.mode, self.samples[None]))

    @functools.cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self.tensor, self._planned(), self.mode, self.samples)

    def _error_of_halves(self, rank: int) -> float:
        if rank not in self.errors_of_halves:
            halves = self._compared(rank, self._even_and_odd)
            self.matches[rank] = float(halves.components.min())
            self.errors_of_halves[rank] = self._predictions.error(halves.models[0])
        return self.errors_of_halves[rank]

    def _error_of_folds(self, rank: int) -> float:
        if rank not in self.errors_of_folds:
            along = validation.correlated_mode(self.noise(rank), self.tensor)
            plan = self._planned()  # so that all ranks have the same folds
            found = validation.held_out_error(self.tensor, rank, plan, _FOLDS, along)
            self.errors_of_folds[rank] = found[0]
        return self.errors_of_folds[rank]

    def _compared(self, rank: int, copies: Iterable[Copies]) -> SplitHalf:
        return compare_halves(self.tensor, rank, self._planned(rank), self.mode, copies)

    def _planned(self, key: int = 0) -> Plan:
        return self.plan._replace(rng=np.random.default_rng([self.seed, key]))


def _predicting(evidence: Evidence, error: Callable[[int], float]) -> Evidence:
    own, below = error(evidence.rank), error(evidence.rank - 1)
    return evidence._replace(held_out_error=own, previous_held_out_error=below)
