"""scikit-learn estimators, for tensors whose first mode holds the samples."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from polyad.api.cp import cp
from polyad.api.npls import npls
from polyad.api.tucker import tucker
from polyad.backend import ArrayLike, is_array, read
from polyad.inputs.labels import strip
from polyad.system import extras
from polyad.system.checks import Seed

if not TYPE_CHECKING:
    extras.need("sklearn", "sklearn")

from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["NPLS", "CPTransformer", "TuckerTransformer"]


class _Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    _takes_sparse = True

    def transform(self, X: ArrayLike) -> np.ndarray:
        """A row of features for each sample, in NumPy."""
        check_is_fitted(self)
        return _in_numpy(self.model_.transform(self._tensor(X))).reshape(-1, self._n_features_out)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _seed(self) -> Seed:
        state = self.random_state
        return int(state.randint(2**31 - 1)) if isinstance(state, np.random.RandomState) else state

    def _tensor(self, X: ArrayLike, is_fit: bool = False) -> ArrayLike:
        """`X` once it is checked, with a table's columns in the order of the fit, and folded."""
        if is_fit:
            self._columns: list[Any] | None = None
        if is_table := hasattr(X, "columns"):
            X = self._with_known_columns(X, is_fit)
        # Labels and other libraries' arrays would not survive scikit-learn's conversion.
        values, is_labelled = X, hasattr(X, "coords") and hasattr(X, "dims")
        if isinstance(X, np.ndarray) or not (
            is_array(X) or hasattr(X, "chunks") or hasattr(X, "fill_value")
        ):
            options = {
                "accept_sparse": self._takes_sparse and "csr",
                "ensure_all_finite": "allow-nan",
            }
            X = X.filled(np.nan) if np.ma.is_masked(X) else X
            values = check_array(
                X, dtype=[float, np.float32], allow_nd=True, estimator=self, **options
            )
        if is_fit or not is_labelled:
            validate_data(self, X if is_table else values, reset=is_fit, skip_check_array=True)
        if self.sample_shape is None:
            is_folded = hasattr(X, "iloc") and X.columns.nlevels > 1
            return (
                X
                if is_folded or (is_fit and hasattr(X, "iloc") and X.index.nlevels == 1)
                else values
            )
        if math.prod(values.shape[1:]) != math.prod(self.sample_shape):
            raise ValueError(
                f"X has shape {values.shape}: a row cannot fold to {self.sample_shape}."
            )
        values = values.tocoo() if hasattr(values, "tocoo") else np.asarray(values)
        return values.reshape((values.shape[0], *self.sample_shape))

    def _with_known_columns(self, X: Any, is_fit: bool) -> Any:
        """scikit-learn itself knows only names that are text, and wavelengths are numbers."""
        if is_fit:
            self._columns = list(X.columns)
        known, own = self._columns, list(X.columns)
        if known is None or own == known:
            return X
        if set(own) == set(known) and len(own) == len(set(own)):
            return X[known]
        if not hasattr(self, "feature_names_in_") and list(range(len(own))) not in (own, known):
            raise ValueError("The feature names should match those that were passed during fit.")
        return X


class _Transformer(_Estimator):
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Decompose `X`, and keep the result as ``model_``."""
        options = self.get_params(deep=False)
        del options["sample_shape"], options["random_state"]
        self.model_ = self._decompose(self._tensor(X, is_fit=True), seed=self._seed(), **options)
        self.n_iter_ = max(self.model_.info.iterations, 1)
        self._n_features_out = math.prod(self._feature_shape())
        return self


class NPLS(MultiOutputMixin, RegressorMixin, _Estimator):  # type: ignore[misc]
    """Regression by multilinear partial least squares. As a transformer, it gives the scores.

    Parameters
    ----------
    n_components, folds
        The `rank` and `folds` of `polyad.npls`.
    sample_shape, random_state
        As for `CPTransformer`. The seed is that of the folds.
    """

    _takes_sparse = False

    def __init__(
        self,
        n_components: Any = 2,
        *,
        folds: int = 10,
        sample_shape: tuple[int, ...] | None = None,
        random_state: Seed | np.random.RandomState = 0,
    ) -> None:
        self.n_components, self.folds = n_components, folds
        self.sample_shape, self.random_state = sample_shape, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike = None) -> Self:
        """Regress `y` on `X`, row by row, and keep the result as ``model_``."""
        if y is None:
            raise ValueError("NPLS requires y to be passed, but the target y is None.")
        x, y = self._tensor(X, is_fit=True), read(y) if is_array(y) else y
        y, groups = (
            check_array(y, ensure_2d=False, dtype=float),
            groups if groups is None else np.asarray(groups),
        )
        self.model_ = npls(
            x, y, self.n_components, groups=groups, folds=self.folds, seed=self._seed()
        )
        self._n_features_out = self.model_.rank
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The responses of each sample, in NumPy."""
        check_is_fitted(self)
        return _in_numpy(self.model_.predict(self._tensor(X)))


class CPTransformer(_Transformer):
    """Each sample's scores on the components of a CP model.

    Parameters
    ----------
    rank, constraints, starts, tol, max_iter
        As for `polyad.cp`.
    sample_shape
        The shape of one sample, if `X` has them unfolded into rows.
    random_state
        The seed of the starts.
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        constraints: Any = None,
        starts: int | str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        sample_shape: tuple[int, ...] | None = None,
        random_state: Seed | np.random.RandomState = 0,
    ) -> None:
        self.rank, self.constraints, self.starts = rank, constraints, starts
        self.tol, self.max_iter = tol, max_iter
        self.sample_shape, self.random_state = sample_shape, random_state

    def _decompose(self, x: ArrayLike, **options: Any) -> Any:
        return cp(x, **options)

    def _feature_shape(self) -> tuple[int, ...]:
        return (self.model_.rank,)


class TuckerTransformer(_Transformer):
    """Each sample's flattened core in multilinear PCA (Lu, Plataniotis and Venetsanopoulos 2008).

    Parameters
    ----------
    ranks
        One rank for every mode but the samples', or one for each of them.
    constraints, tol, max_iter, sample_shape, random_state
        As for `CPTransformer`.
    """

    def __init__(
        self,
        ranks: Any = 2,
        *,
        constraints: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        sample_shape: tuple[int, ...] | None = None,
        random_state: Seed | np.random.RandomState = 0,
    ) -> None:
        self.ranks, self.constraints, self.tol, self.max_iter = ranks, constraints, tol, max_iter
        self.sample_shape, self.random_state = sample_shape, random_state

    def _decompose(self, x: ArrayLike, ranks: Any, **options: Any) -> Any:
        others = strip(x)[0].ndim - 1
        ranks = list(ranks) if isinstance(ranks, tuple | list) else [ranks] * others
        if len(ranks) != others:
            raise ValueError(f"ranks needs {others} entries, one for each mode but the samples'.")
        if others == 1 and ranks[0] and ranks[0] > x.shape[1]:
            raise ValueError(
                f"ranks={ranks[0]} is too high for X, which has {x.shape[1]} feature(s)."
            )
        return tucker(x, [None, *ranks], **options)

    def _feature_shape(self) -> tuple[int, ...]:
        return tuple(self.model_.ranks[1:])


def _in_numpy(result: Any) -> np.ndarray:
    return np.array(read(result) if is_array(result) else result)
