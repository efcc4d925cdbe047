"""The scikit-learn transformers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import polyad
from polyad.sklearn import NPLS, CPTransformer, TuckerTransformer
from tests.oracles import noisy, with_holes

rng = np.random.default_rng(0)
FACTORS = [rng.random((size, 3)) for size in (30, 9, 8)]
X, Y = noisy(polyad.CP(None, FACTORS).to_tensor(), 0.01), FACTORS[0]


@pytest.mark.parametrize(
    ("step", "name"),
    [(CPTransformer(), "cptransformer__rank"), (TuckerTransformer(), "tuckertransformer__ranks")],
)
@pytest.mark.parametrize("x", [X, xr.DataArray(with_holes(X, 0.1))], ids=["bare", "labelled"])
def test_in_a_grid_search(step, name, x):
    pipeline = make_pipeline(step, LinearRegression())
    search = GridSearchCV(pipeline, {name: [1, 3]}, cv=3, error_score="raise").fit(x, Y)
    assert search.best_params_ == {name: 3}
    assert search.best_score_ > 0.99


def test_the_estimator_contract():
    step = clone(CPTransformer(3, constraints={0: "nonnegative"}, sample_shape=(9, 8)))
    with pytest.raises(NotFittedError):
        step.transform(X)
    rows = X.reshape(30, -1)
    scores = step.set_output(transform="pandas").fit_transform(rows)
    assert list(scores) == ["cptransformer0", "cptransformer1", "cptransformer2"]
    np.testing.assert_allclose(scores, step.model_.factors[0] * step.model_.weights, atol=1e-3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(step)).transform(rows[:2]), scores[:2])
    with polyad.use_backend("torch"):
        assert TuckerTransformer((2, 3)).fit_transform(X).shape == (30, 6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [CPTransformer, TuckerTransformer, NPLS])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(), on_fail=None)
    assert len(results) > 40
    assert [each["check_name"] for each in results if each["status"] == "failed"] == []


@pytest.mark.parametrize("kind", [CPTransformer, TuckerTransformer, NPLS])
@pytest.mark.parametrize("shape", [None, (9, 8)])
@pytest.mark.parametrize("name", ["c{}".format, lambda k: 400 + k / 2], ids=["text", "numbers"])
def test_columns_are_matched_by_name(kind, shape, name):
    table = pd.DataFrame(X.reshape(30, -1)).rename(columns=name).rename_axis("sample")
    step = kind(sample_shape=shape).fit(table, Y)
    np.testing.assert_array_equal(
        step.transform(table.iloc[:, ::-1]), step.transform(table.reset_index(drop=True))
    )
    with pytest.raises(ValueError, match="feature names should match"):
        step.transform(table.rename(columns=lambda each: 2 * each))


def test_npls_in_a_grid_search():
    search = GridSearchCV(NPLS(), {"n_components": [1, 4]}, cv=3).fit(with_holes(X, 0.01), Y)
    assert search.best_params_ == {"n_components": 4}
    assert search.best_score_ > 0.9


def test_dorrit_concentrations_under_cross_validation(measured):
    data = measured("dorrit")
    x, y = (np.delete(data[name], [1, 2, 4, 9], axis=0) for name in ("X", "concentrations"))
    pipeline = make_pipeline(CPTransformer(4, constraints="nonnegative"), LinearRegression())
    predicted = cross_val_predict(pipeline, x, y, cv=KFold(5, shuffle=True, random_state=0))
    correlations = [np.corrcoef(a, b)[0, 1] for a, b in zip(predicted.T, y.T, strict=True)]
    print(np.round(correlations, 3))
    assert min(correlations) > 0.95
