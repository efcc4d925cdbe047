"""Scoring samples that a model was not fitted to: a fit with every other block fixed."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, compiled, namespace, read
from polyad.constraints.combined import FIXED
from polyad.data import Data, Rows
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.problem import Plan
from polyad.inputs.arrays import as_floating
from polyad.inputs.labels import aligned, by_entry, rearranged_with, relabelled
from polyad.inputs.models import beside
from polyad.inputs.opening import opened
from polyad.inputs.options import Options
from polyad.inputs.problem import Job
from polyad.inputs.sparse import in_scipy, is_sparse
from polyad.inputs.tensor import Scaling, Tensor
from polyad.losses.huber import Huber
from polyad.models.info import Info, warn_unless_converged
from polyad.models.model import Model
from polyad.system.checks import Mode, mode_index

Scoring = tuple[Job, Blocks]

TOL, _MAX_ITER = 1e-12, 1000  # these problems are convex, and their sweeps are cheap


class Multilinear(Model):
    """A model with a factor for each mode, any of which can hold samples."""

    def transform(
        self,
        new: ArrayLike,
        mode: Mode = 0,
        *,
        mask: ArrayLike = None,
        cell_weights: ArrayLike = None,
        absent: str | None = None,
    ) -> Array:
        """The scores of new samples, under the model's constraints and loss.

        Parameters
        ----------
        new
            A tensor like the one that was fitted, with any number of entries along `mode`.
            Labelled data is matched to the model by its names and coordinates.
        mask, cell_weights, absent
            As for `polyad.cp`.

        Returns
        -------
        array
            For CP, ``(samples, rank)`` on the scale of ``factors[mode] * weights``, which for
            labelled data is a DataFrame. For Tucker, each sample's core in the other modes'
            factors (multilinear PCA), with the samples along `mode`.
        """
        with self._scored(new, mode, Options.among(locals())) as ((job, blocks), index):
            return self._scores(job.tensor, index, blocks)

    def residuals(
        self,
        new: ArrayLike,
        mode: Mode = 0,
        *,
        mask: ArrayLike = None,
        cell_weights: ArrayLike = None,
        absent: str | None = None,
    ) -> Array:
        """The norm, on its observed cells, of what `transform` leaves of each sample."""
        self._check_subtractable()
        with self._scored(new, mode, Options.among(locals())) as ((job, blocks), index):
            tensor, (core, rows) = job.tensor, job.problem.family.parts(blocks)
            norms = _distances(tensor.data, core, tuple(rows), index, tensor.scaling)
        if tensor.labels is None or tensor.scaling.batch_shape:
            return norms
        return by_entry(read(norms), tensor.labels, index, "residual")

    def robust_weights(self, x: ArrayLike) -> Any:
        """How much each cell of `x` counted in a fit under Huber's loss, from 0 to 1.

        Cells within the threshold count fully, and a spike hardly at all. The result is labelled as
        `x` is, with NaN for missing cells. For sparse data it is a SciPy array of the stored ones.
        """
        if not isinstance(loss := self.loss, Huber) or loss.is_open:
            raise ValueError(f"robust_weights needs a fit under loss='huber', not {str(loss)!r}.")
        values, labels = aligned(x, self.labels, "x")
        if tuple(np.shape(values)) != self.shape:
            raise ValueError(
                f"x has shape {tuple(np.shape(values))}, but the model has {self.shape}."
            )
        if not is_sparse(values):
            values = read(as_floating(values, "x"))
            return relabelled(loss.derivatives(values, read(self.to_tensor()))[1], labels, x)
        cells = in_scipy(values, "x")[0].tocoo(copy=True)
        cells.data = loss.derivatives(cells.data, read(self.at(*cells.coords)))[1]
        return cells

    @abstractmethod
    def _for_samples(self, tensor: Tensor, plan: Plan, rows: list[Array], mode: int) -> Scoring:
        """The job of scoring samples with the model's factors `rows`, and its start."""

    @abstractmethod
    def _scores(self, tensor: Tensor, mode: int, blocks: Blocks) -> Array:
        """What `transform` returns."""

    @contextmanager
    def _scored(self, new: ArrayLike, mode: Mode, asked: Options) -> Iterator[tuple[Scoring, int]]:
        batch_dims, factors = len(self.batch_shape), self.loadings()
        axis = batch_dims + (index := mode_index(mode, len(factors), "mode", self.names))
        cells = asked.mask, asked.cell_weights
        new, labels, cells = rearranged_with(new, self.labels, "new", *cells, [axis])
        options = Options(*cells, asked.absent, loss=self.loss, batch_dims=batch_dims, tol=TOL)
        opening = replace(options, constraints=self.constraints)
        with (
            opened(new, opening, labels=labels, beside=self[0], remembered=self.absent) as tensor,
            options.planned(tensor, "transform", TOL, _MAX_ITER) as plan,
        ):
            shape = (*tensor.scaling.batch_shape, *tensor.data.shape)
            expected = (*self.shape[:axis], "any", *self.shape[axis + 1 :])
            if (*shape[:axis], "any", *shape[axis + 1 :]) != expected:
                raise ValueError(f"new has shape {shape}, but the model calls for {expected}.")
            tensor.warn_of_empty_slices([index])
            rows = [
                f if f is None else beside(f, tensor, f.shape[-2:], "The model").mT for f in factors
            ]
            plan = plan._replace(modes=(FIXED,) * len(rows))
            job, start = self._for_samples(tensor, plan, rows, index)
            blocks, outcome, _ = driver.descend(job.problem, start, plan.settings).winners()
            warn_unless_converged(Info.of(outcome, outcome.error.shape), plan)
            yield (job, blocks), index


@compiled
def _distances(data: Data, core: Array | None, rows: Rows, mode: int, scaling: Scaling) -> Array:
    xp = namespace(data.squared_norm)
    norms = xp.sqrt(data.unweighted().slice_squares(core, rows, [mode])[0])
    if (coverage := data.coverage(mode)) is not None:  # an unobserved sample is not a perfect fit
        norms = xp.where(coverage > 0, norms, xp.nan)
    return scaling.unbatched(scaling.restored(norms))
