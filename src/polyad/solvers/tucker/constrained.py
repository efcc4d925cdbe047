"""Starts for a constrained Tucker model: the free one, in bases that suit the constraints."""

from collections.abc import Sequence

import numpy as np

from polyad.backend import Array
from polyad.constraints.combined import Combined
from polyad.data.hosvd import Projection
from polyad.kernels.arrays import gaussian
from polyad.solvers.tucker.nonnegative import turned
from polyad.solvers.tucker.rotation import in_basis, suited


def can_turn(modes: Sequence[Combined]) -> bool:
    """Whether the constraints bind each row of a basis apart from the others."""
    return all(item.by_component for mode in modes for item in mode)


def in_feasible_bases(
    models: Projection,
    modes: Sequence[Combined],
    nonnegative_core: bool,
    error: Array,
    rng: np.random.Generator,
) -> Projection:
    """Copies of each tensor's free model, of this relative `error`, each in bases of its own."""
    noise = {}
    for mode, (basis, constraints) in enumerate(zip(models.bases, modes, strict=True)):
        if basis is None or not constraints.items:
            continue
        if constraints.nonnegative and len(constraints.items) == 1:
            noise[mode] = gaussian(rng, (basis.shape[0], 1, basis.shape[2]), basis)
        else:
            models = in_basis(models, mode, suited(basis, constraints, rng))
    if not noise:
        return models
    return turned(models, tuple(noise), tuple(noise.values()), nonnegative_core, error)
