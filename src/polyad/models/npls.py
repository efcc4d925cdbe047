"""The N-PLS regression model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, namespace, read
from polyad.inputs.arrays import following, together
from polyad.inputs.labels import Labels
from polyad.inputs.regression import predictors
from polyad.kernels.products import khatri_rao
from polyad.models.model import Model
from polyad.solvers.npls import Samples
from polyad.system import extras


@dataclass(frozen=True, eq=False, repr=False)
class NPLS(Model):
    """A regression of y on each sample's scores: ``y ≈ y_mean + transform(x) @ slopes``.

    It unpacks as ``slopes, factors``.

    Parameters
    ----------
    slopes : array (rank,), or (rank, responses)
    factors : sequence of arrays (size, rank)
        The scores of the training samples, and then the weights of each other mode, of unit norm.
    x_mean : array in the shape of a sample
        NaN where no sample had the cell.
    y_mean : array (), or (responses,)
    held_out_errors : array (highest rank tried,), or None
        If the rank was cross-validated: the root mean squared error at ranks 1, 2 and so on.
    """

    slopes: Array
    factors: Sequence[Array]
    x_mean: Array
    y_mean: Array
    held_out_errors: Array = field(default=None, kw_only=True)

    name, _parts = "NPLS", ("slopes", "factors", "x_mean", "y_mean", "held_out_errors")

    def _checked_parts(self) -> dict[str, Array]:
        named = {
            n: part
            for n in self._parts
            if n != "factors" and (part := getattr(self, n)) is not None
        }
        arrays = together(named | {f"factors[{m}]": f for m, f in enumerate(self.factors)})
        parts, factors = dict(zip(named, arrays, strict=False)), tuple(arrays[len(named) :])
        rank, *responses = parts["slopes"].shape
        shapes = [(size, rank) for size in parts["x_mean"].shape]
        if [tuple(f.shape) for f in factors[1:]] != shapes or [*parts["y_mean"].shape] != responses:
            raise ValueError(
                "The shapes of an NPLS model's slopes, factors and means do not agree."
            )
        return parts | {"factors": factors}

    def __len__(self) -> int:
        return 2

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.slopes.shape[0])

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the x which it was fitted to."""
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the modes of x, if it had any."""
        return self.labels.names[:-1] if self.labels else ()

    @property
    def coefficients(self) -> Array:
        """A tensor in the shape of a sample, with a last axis for any several responses.

        A complete sample's prediction is `y_mean`, plus the sum of these times ``x − x_mean``.
        """
        with self._precision():
            flat = self._weights().mT @ self.slopes
            return namespace(flat).reshape(flat, (*self.x_mean.shape, *self.y_mean.shape))

    def transform(self, new: ArrayLike, *, mask: ArrayLike = None) -> Array:
        """``(samples, rank)``: the scores of new samples. Labelled ones give a DataFrame."""
        scores, labels = self._scores(new, mask)
        return scores if labels is None else labels.frame(0, read(scores))

    def predict(self, new: ArrayLike, *, mask: ArrayLike = None) -> Array:
        """The responses of new samples. Labelled ones give a Series, or for several a DataFrame."""
        scores, labels = self._scores(new, mask)
        with self._precision():
            values = scores @ self.slopes + self.y_mean
        if labels is None:
            return values
        pd, responses = extras.pandas(), self._axis_labels().indexes[-1]
        if values.ndim == 2:
            return pd.DataFrame(read(values), labels.indexes[0], responses)
        return pd.Series(
            read(values), labels.indexes[0], name=responses[0] if self.labels else None
        )

    def summary(self) -> dict[str, str]:
        """The model in a few facts, as notebooks and reports show it."""
        facts = {name: fact for name, fact in super().summary().items() if name != "parameters"}
        if self.held_out_errors is not None:
            facts["held-out error"] = f"{read(self.held_out_errors)[self.rank - 1]:.4g}"
        return facts

    def _scores(self, new: ArrayLike, mask: ArrayLike) -> tuple[Array, Labels | None]:
        own = self.labels and Labels(self.names, self.labels.indexes[:-1])
        values, labels = predictors(new, mask, "new", own)
        if tuple(values.shape[1:]) != self.shape[1:]:
            expected = "any", *self.shape[1:]
            raise ValueError(
                f"new has shape {tuple(values.shape)}, but the model calls for {expected}."
            )
        with self._precision():
            samples = Samples.of(following(values, self.slopes, "new") - self.x_mean)
            return samples.scores(self._weights(), 0.0).mT, labels

    def _weights(self) -> Array:
        """Each component's, as ``(rank, cells)``."""
        return khatri_rao([factor.mT for factor in self.factors[1:]])

    def _axis_labels(self) -> Labels:
        return self.labels or Labels.numbered(self._label_counts())

    def _label_counts(self) -> tuple[int, ...]:
        return *self.shape, math.prod(self.y_mean.shape)

    def _other_arrays(self) -> dict[str, Array]:
        named = {
            name: getattr(self, name) for name in ("slopes", "coefficients", "x_mean", "y_mean")
        }
        return {name: np.atleast_1d(read(array)) for name, array in named.items()}

    def _flat(self) -> Model:
        return self._plain()

    def _plain(self) -> Model:
        raise TypeError("An NPLS model predicts y, and is no model of x. Use predict or transform.")
