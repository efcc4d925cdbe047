"""The PARAFAC2 model."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, compiled, map_arrays, namespace, read
from polyad.data import Data
from polyad.inputs.arrays import together
from polyad.inputs.labels import Labels, by_entry
from polyad.inputs.models import beside
from polyad.inputs.slices import joined, slice_labels, slice_sums, split_rows
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import send
from polyad.kernels.solve import row_gram, solve
from polyad.models.cp import CP
from polyad.models.model import Model
from polyad.models.new_slices import slice_scores
from polyad.models.tucker import Tucker
from polyad.system.checks import Mode


@dataclass(frozen=True, eq=False, repr=False)
class PARAFAC2(Model):
    """Slice k is ``projections[k] @ H @ diag(A[k] * weights) @ C.T``, for factors ``A, H, C``.

    It unpacks as ``weights, factors, projections``, as in TensorLy. Its `shape` is that of the
    slices padded with zeros to the tallest, which is what `to_tensor` gives.

    Parameters
    ----------
    weights : array (rank,), or None for ones
    factors : arrays (slices, rank), (rank, rank) and (columns, rank)
    projections : sequence of arrays (rows, rank)
        Their columns are orthonormal, or their rows where those are fewer.
    stacked_profiles : array (all rows, rank), or None
        Profiles that obey constraints exactly, one below the other. They stand in for the product
        of the projections and H, which is within 1e-4 of them.
    """

    weights: Array
    factors: Sequence[Array]
    projections: Sequence[Array]
    stacked_profiles: Array = field(default=None, kw_only=True)

    name, _parts = "PARAFAC2", ("weights", "factors", "projections", "stacked_profiles")
    has_components = True

    def _checked_parts(self) -> dict[str, Array]:
        weights, factors = CP(self.weights, self.factors)
        named = {f"projections[{k}]": each for k, each in enumerate(self.projections)}
        lettered = dict(zip("AHC", factors, strict=False))
        held = {} if self.stacked_profiles is None else {"stacked_profiles": self.stacked_profiles}
        weights, *arrays = together({"weights": weights} | lettered | named | held)
        stack = arrays.pop() if held else None
        if len(factors) != 3 or weights.ndim != 1 or len(named) != factors[0].shape[0]:
            raise ValueError("A PARAFAC2 model needs three factors, and a projection per slice.")
        if any(tuple(each.shape[1:]) != tuple(factors[1].shape[:1]) for each in arrays[3:]):
            raise ValueError("Each projection needs a column for each row of the second factor.")
        if stack is not None and tuple(stack.shape) != (
            sum(p.shape[0] for p in arrays[3:]),
            weights.shape[0],
        ):
            raise ValueError("stacked_profiles needs a row for each row of the projections.")
        return dict(
            zip(self._parts, (weights, tuple(arrays[:3]), tuple(arrays[3:]), stack), strict=True)
        )

    def __len__(self) -> int:
        return 3

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.weights.shape[0])

    @property
    def heights(self) -> tuple[int, ...]:
        """The number of rows of each slice."""
        return tuple(each.shape[0] for each in self.projections)

    @property
    def shape(self) -> tuple[int, ...]:
        """The slices, the rows of the tallest, and the columns."""
        return len(self.heights), max(self.heights), self.factors[2].shape[0]

    @property
    def n_parameters(self) -> int:
        """The entries of the factors and the projections."""
        return sum(math.prod(each.shape) for each in (*self.factors, *self.projections))

    @property
    def compression_ratio(self) -> float:
        """The slices' cells per parameter."""
        return sum(self.heights) * self.shape[2] / self.n_parameters

    @functools.cached_property
    def profiles(self) -> list[Array]:
        """For each slice, its components along its rows: ``projections[k] @ H``."""
        with self._precision():
            return list(split_rows(self.loadings()[1], self.heights))

    @property
    def areas(self) -> Array:
        """``(slices, rank)``: each profile's sum, times its score and its weight.

        That is the amount of a component whose spectrum has norm one. Labels make it a DataFrame.
        Rows with no observed cell count only if the profiles are constrained, which bridges them.
        """
        return self._areas() if self.labels is None else self.labels.frame(0, read(self._areas()))

    def loadings(self) -> Sequence[Array]:
        """The factor of the slices, all `profiles` one below the other, and that of the columns."""
        if (profiles := self.stacked_profiles) is None:
            with self._precision():
                profiles = joined(self.projections) @ self.factors[1]
        return self.factors[0], profiles, self.factors[2]

    def to_slices(self) -> list[Array]:
        """The matrices that the model stands for."""
        with self._precision():
            return list(split_rows(self._flat()._whole(), self.heights))

    def transform(
        self,
        new: ArrayLike,
        mode: Mode = 0,
        *,
        mask: ArrayLike = None,
        cell_weights: ArrayLike = None,
    ) -> Array:
        """The scores of new slices, on the scale of ``factors[0] * weights``.

        Each gets profiles of its own. Labelled slices give a DataFrame.
        """
        scores, _, labels = slice_scores(self, new, mode, mask, cell_weights)
        return scores if labels is None else labels.frame(0, read(scores))

    def residuals(
        self,
        new: ArrayLike,
        mode: Mode = 0,
        *,
        mask: ArrayLike = None,
        cell_weights: ArrayLike = None,
    ) -> Array:
        """The norm, on its observed cells, of what `transform` leaves of each slice."""
        _, norms, labels = slice_scores(self, new, mode, mask, cell_weights)
        return norms if labels is None else by_entry(read(norms), labels, 0, "residual")

    def _flat(self) -> CP:
        """The CP model of the slices one below the other."""
        owners = np.repeat(np.arange(len(self.heights), dtype=np.int32), self.heights)
        scores, profiles, columns = self.loadings()
        with self._precision():
            rows = profiles * namespace(scores).take(scores, send(owners, scores), axis=0)
        return CP._of(weights=self.weights, factors=(rows, columns))

    def _reordered(self, order: np.ndarray) -> "PARAFAC2":
        """The same model with its components in another order."""
        xp, places = namespace(self.weights), send(order, self.weights)
        names = "weights", "factors", "stacked_profiles"
        parts = tuple(getattr(self, name) for name in names)
        with self._precision():
            parts = map_arrays(lambda a: xp.take(a, places, axis=a.ndim - 1), parts)
        return self._with(**dict(zip(names, parts, strict=True)))

    def _other_tables(self) -> dict[str, Any]:
        return {"areas": self._axis_labels().frame(0, read(self._areas()))}

    def _areas(self) -> Array:
        sums = slice_sums(read(self.loadings()[1]), self.heights)
        return send(sums * read(self.factors[0]) * read(self.weights), self.weights)

    def _projected(self, tensor: Tensor) -> np.ndarray:
        """``(slices, rank, columns)``: the slices turned back, within the span of the columns.

        The model supplies what is missing: cells, shares of cells, and a short slice's other rows.
        """
        scores, shared, columns = (read(factor) for factor in self.factors)
        weights, (rows, _) = self._flat()
        flat = tuple(
            beside(a, tensor, tuple(a.shape), "The model").mT
            for a in (rows * weights / tensor.scale(), self.factors[2])
        )
        left = read(_left_over(tensor.data, flat))[0].T * tensor.scale()
        parts = zip(map(read, self.projections), split_rows(left, self.heights), strict=True)
        turned = np.stack([turn.conj().T @ own for turn, own in parts])
        models = shared * (scores * read(weights))[:, None, :] @ columns.T
        return np.asarray(models + turned @ solve(row_gram(columns.T).T[None], columns.T[None]))

    def _axis_labels(self) -> Labels:
        count, _, columns = self.shape
        numbered = Labels.numbered((count, 1, columns))
        rows = list(map(range, self.heights))
        return self.labels or slice_labels(numbered.names, range(count), rows, numbered.indexes[2])

    def _label_counts(self) -> tuple[int, ...]:
        return self.shape[0], sum(self.heights), self.shape[2]

    def _plain(self) -> Tucker:
        weights, (rows, columns) = self._flat()
        core = np.zeros((*self.shape[:2], self.rank), read(rows).dtype)
        is_own = np.arange(self.shape[1]) < np.array(self.heights)[:, None]
        core[is_own] = read(rows) * read(weights)
        return Tucker._of(core=send(core, columns), factors=(None, None, columns))

    def _at(self, indices: tuple[Array, ...]) -> Array:
        (which, row), edges = map(read, indices[:2]), np.cumsum((0, *self.heights))
        is_own = row < np.diff(edges)[which]
        place = send(np.where(is_own, edges[which] + row, 0).astype(np.int32), self.weights)
        values = self._flat()._at((place, indices[2]))
        return namespace(values).where(send(is_own, values), values, 0.0)


@compiled
def _left_over(stack: Data, rows: tuple[Array, ...]) -> Array:
    """The products of a model's weighted residuals with its columns."""
    equations = next(stack.equations(list(rows), [0]))
    return equations.rhs - equations.times(rows[0])
