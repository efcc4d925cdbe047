"""The evidence on the rank of a coupled model: what each component gains, beside noise.

A matrix has no core to be consistent, and components that only matrices hold need not be unique. So
neither core consistency nor agreement between starts says anything here.
"""

import math
from typing import Any

import numpy as np

from polyad.api.coupled import fit_coupled, planned_blocks
from polyad.backend import ArrayLike
from polyad.diagnostics.components import degeneracy
from polyad.diagnostics.misfit import Misfit
from polyad.diagnostics.noise import Noise, white_reach
from polyad.inputs.blocks import OpenedBlocks
from polyad.inputs.losses import as_loss
from polyad.inputs.options import Options
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.models.coupled import Coupled
from polyad.models.cp import CP
from polyad.models.given import in_numpy
from polyad.selection.evidence import Evidence
from polyad.selection.fronts import ROUNDING
from polyad.selection.surveys import Findings
from polyad.solvers.coupled import SPARSITY
from polyad.solvers.cp.family import SURVEY_TOL
from polyad.system.checks import real_number

_HELD = 0.01  # of a block's largest share, from which a component's cancellation there matters


def survey_coupled(
    blocks: ArrayLike, ranks: list[int], modes: Any = None, sparsity: float = SPARSITY, **asked: Any
) -> Findings:
    """Coupled models. The highest rank estimates any parameters of the losses."""
    options = Options.passed_on({"tol": SURVEY_TOL**1.5} | asked, "fixed", "regularize")
    sparsity, models, noises = real_number(sparsity, "sparsity"), {}, {}
    with planned_blocks(blocks, modes, options) as (given, plan):
        seed, eps = int(plan.rng.integers(2**63)), precision(given.tensors[0].data.like).eps
        for rank in sorted({*ranks, *(rank - 1 for rank in ranks)} - {0}, reverse=True):
            own = plan._replace(rng=np.random.default_rng([seed, rank]))
            model = models[rank] = fit_coupled(given, rank, own, sparsity)
            given = given._replace(losses=tuple(as_loss(each.loss) for each in model.members))
            noises[rank] = list(map(_noise, model.blocks, given.tensors))
        nulls = map(Misfit.of_nothing, given.tensors, given.losses)
        noises[0] = [
            Noise.of(n, t.every_slice_cells(), 0) for n, t in zip(nulls, given.tensors, strict=True)
        ]
        rounding = max(eps ** (2 * ROUNDING), sparsity**2 * ranks[-1])
        found = [_evidence(models[r], noises[r], noises[r - 1], given, rounding) for r in ranks]
    return {rank: models[rank] for rank in ranks}, found, eps


def _noise(block: CP, tensor: Tensor) -> Noise:
    shape = tensor.data.shape
    holder = (1 + 0 * block.weights[None, :],) * (len(shape) - len(block.shape))
    misfit = Misfit.of(block._with(factors=(*block.factors, *holder)), tensor)
    return Noise.of(misfit, tensor.every_slice_cells(), block.rank * (sum(shape) - len(shape)))


def _evidence(
    model: Coupled, noises: list[Noise], below: list[Noise], given: OpenedBlocks, rounding: float
) -> Evidence:
    """A component may fit noise in every block at once, so what those could give it adds up."""
    assert model.info is not None
    loss, previous = (float(np.mean([each.squares for each in own])) for own in (noises, below))
    gain = max(previous - loss, 0) if previous >= rounding else 0.0
    white = np.array(
        [n.variance * white_reach(t.data.shape) for n, t in zip(noises, given.tensors, strict=True)]
    )
    white = np.where(np.isinf(white), 0, white) if np.isfinite(white).any() else white
    stretches = np.array([(each.stretch, each.least_stretch, 1) for each in noises])
    ratios = (
        gain / chance if chance else gain and math.inf for chance in white @ stretches / len(white)
    )
    is_saturated = all(math.isinf(each.variance) for each in noises)
    congruences = [
        _congruence(*pair) for pair in zip(model.blocks, in_numpy(model.shares), strict=True)
    ]
    return Evidence(
        model.rank,
        loss,
        previous,
        loss < rounding and not is_saturated,
        is_saturated,
        next(ratios),
        next(ratios),
        next(ratios),
        core_consistency=math.nan,
        interaction=0.0,
        degeneracy=min(congruences),
        status=model.info.status,
        matches=np.full(len(model.info.start_errors), math.nan),
        stability=math.nan,
    )


def _congruence(block: CP, shares: np.ndarray) -> float:
    held = shares >= _HELD * shares.max()
    return degeneracy(
        (in_numpy(block.weights)[held], [in_numpy(f)[:, held] for f in block.factors])
    )
