"""What each rank of each method would cost a layer, and the weights for the one chosen."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from polyad.api.cp import cp
from polyad.api.tucker import hosvd, tucker
from polyad.constraints.ridge import Ridge
from polyad.kernels.factorisations import eigh, qr
from polyad.models.info import ConvergenceWarning
from polyad.nn.architecture import Choice, Sizes

# Unregularised CP components of a kernel grow and cancel, and then cannot be fine-tuned.
_CP_RIDGE = 5e-3
_CP_STOP: dict[str, Any] = {"tol": 1e-4, "max_iter": 200}
_TUCKER_STOP: dict[str, Any] = {"tol": 1e-2, "max_iter": 5}
_RUNGS = 64  # about how many Tucker ranks of a long mode are offered
_NEGLIGIBLE = 1e-4  # of the largest component's size, below which one counts as zero


class Option(NamedTuple):
    """A choice, its weights, and its share of squared error. None is the dense layer."""

    parameters: int
    error: float
    choice: Choice | None


class OutputSpectrum:
    """The directions that carry most of a layer's output.

    Projecting on the first r is the best rank-r layer there is. Without `moments`, the second
    moments ``(groups, outputs, outputs)`` of real outputs, inputs are taken to be white.
    `importance` weights each output channel's error.
    """

    def __init__(
        self, weight: Tensor, moments: Tensor | None = None, importance: Tensor | None = None
    ) -> None:
        self.sizes, matrix = Sizes(*weight.shape), weight.flatten(2)
        importance = torch.ones_like(matrix[..., 0]) if importance is None else importance
        self.scale = importance[..., None]
        self.matrix = self.scale * matrix
        moments = matrix @ matrix.mH if moments is None else self.scale * moments * self.scale.mT
        if self.matrix.shape[2] < self.sizes.outputs:  # outputs lie in the span of the columns
            span = qr(self.matrix)[0]
            eigenvalues, vectors = eigh(span.mH @ moments @ span)
            vectors = span @ vectors
        else:
            eigenvalues, vectors = eigh(moments)
        self.vectors = vectors.flip(2)
        tails = eigenvalues.clamp(min=0).sum(0).cumsum(0).flip(0)
        self.squared_norm = tails[0].item()
        self.errors = [*(tails / tails[0].clamp(min=1e-30)).tolist()[1:], 0.0]

    def options(self) -> list[Option]:
        """Every rank."""
        choices = (Choice("svd", (rank,)) for rank in range(1, len(self.errors) + 1))
        return [Option(c.parameters(self.sizes), self.errors[c.ranks[0] - 1], c) for c in choices]

    def weights(self, rank: int) -> list[Tensor]:
        """The two links, each component equally large in both so that they train alike."""
        basis = self.vectors[..., :rank]
        first, second = basis.mH @ self.matrix, basis / self.scale
        sizes = first.norm(dim=2, keepdim=True), second.mT.norm(dim=2, keepdim=True)
        balance = _or_one((sizes[0] / sizes[1]).sqrt())
        return [first / balance, second * balance.mT]


def tucker_options(weight: Tensor) -> list[Option]:
    """For each input rank, a ladder of output ranks, with the error of the truncated HOSVD."""
    sizes = Sizes(*weight.shape)
    _, outputs, inputs, taps = sizes
    full = min(outputs, inputs * taps), min(inputs, outputs * taps)
    core = hosvd(weight, (*full, None), batch_dims=1).core
    kept = core.abs().square().sum((0, 3)).cumsum(0).cumsum(1)
    errors = (1 - kept / kept[-1, -1].clamp(min=1e-30)).tolist()
    steps = [sorted({1, *range(n, 0, -max(n // _RUNGS, 1))}) for n in full]
    choices = (Choice("tucker", (a, b)) for a in steps[0] for b in steps[1])
    return [Option(c.parameters(sizes), errors[c.ranks[0] - 1][c.ranks[1] - 1], c) for c in choices]


def tucker_weights(weight: Tensor, ranks: tuple[int, ...]) -> list[Tensor]:
    """The three links of a Tucker2 layer."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        core, (outputs, inputs, _) = tucker(weight, (*ranks, None), batch_dims=1, **_TUCKER_STOP)
    return [inputs.mT, core, outputs]


def cp_weights(weight: Tensor, rank: int) -> list[Tensor]:
    """The three links of a CP layer, each component equally large in all."""
    if rank >= full_cp_rank(Sizes(*weight.shape)):
        outputs, inputs, taps = _fibres(weight)
    else:
        ridge = {0: Ridge(_CP_RIDGE)}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = cp(weight, rank, constraints=ridge, init="random", batch_dims=1, **_CP_STOP)
        sizes, (outputs, inputs, taps) = model
        share = _or_one(sizes[:, None] ** (1 / 3))
        outputs, inputs, taps = outputs * sizes[:, None] / share**2, inputs * share, taps * share
    return [inputs.mT, taps.mT, outputs]


def _or_one(scales: Tensor) -> Tensor:
    """A component of size zero must be so in one link only, or no gradient could ever move it."""
    return torch.where(scales > _NEGLIGIBLE * scales.max(), scales, 1.0)


def full_cp_rank(sizes: Sizes) -> int:
    """A rank at which any kernel is exact: one component for each fibre of its longest mode."""
    return sizes.outputs * sizes.inputs * sizes.taps // max(sizes[1:])


def _fibres(weight: Tensor) -> list[Tensor]:
    groups, *shape = weight.shape
    longest = shape.index(max(shape))
    others = shape[:longest] + shape[longest + 1 :]
    a, b = (torch.eye(size, dtype=weight.dtype, device=weight.device) for size in others)
    selectors = a.repeat_interleave(len(b), 1), b.repeat(1, len(a))
    factors = [selector.expand(groups, -1, -1) for selector in selectors]
    factors.insert(longest, weight.movedim(longest + 1, 1).flatten(2))
    return factors
