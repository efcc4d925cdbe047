"""Scoring new samples."""

import numpy as np
import pytest
import scipy.optimize

import polyad
from benchmarks.workloads import from_factors
from tests.cells import host
from tests.oracles import distance, expand, low_rank, noisy, peaks, tensor_of, with_holes

PEAKS = noisy(from_factors(peaks()), 0.05)


def test_the_training_data_gives_the_training_scores(cell):
    x = cell.array(noisy(low_rank(cell)))
    model = polyad.cp(x, 3)
    scores = model.transform(x, mode=1)
    assert cell.holds(scores)
    assert distance(host(scores), host(model.factors[1]) * host(model.weights)) < 1e-4


@pytest.mark.parametrize("holes", [0, 0.3])
@pytest.mark.parametrize(
    "constraints",
    [
        "nonnegative",
        "simplex",
        {0: "orthogonal"},
        {0: "unimodal"},
        polyad.Smooth(0.1),
        polyad.L1(0.05),
    ],
    ids=str,
)
def test_the_same_under_constraints(constraints, holes):
    x = with_holes(PEAKS, holes)
    model = polyad.cp(x, 3, constraints=constraints, tol=1e-12, max_iter=5000)
    assert distance(model.transform(x), model.factors[0] * model.weights) < 1e-5


def test_new_samples_with_holes_get_their_nonnegative_least_squares(home):
    model = polyad.cp(home.array(PEAKS), 3, constraints="nonnegative")
    new = with_holes(noisy(PEAKS[:4], 1.0, seed=5))
    scores, residuals = host(model.transform(new)), host(model.residuals(new))
    design = np.einsum("jr,kr->jkr", *map(host, model.factors[1:]))
    for sample, score, residual in zip(new, scores, residuals, strict=True):
        seen = ~np.isnan(sample)
        expected, norm = scipy.optimize.nnls(design[seen], sample[seen])
        assert score == pytest.approx(expected, abs=10 * home.exact)
        assert residual == pytest.approx(norm, rel=10 * home.exact)


def test_multilinear_pca(cell):
    x = noisy(low_rank(cell))
    model = polyad.tucker(cell.array(x), (None, 3, 2))
    cores = model.transform(cell.array(x))
    assert distance(host(cores), host(model.core)) < cell.exact
    expected = np.linalg.norm(x - tensor_of(model), axis=(1, 2))
    assert host(model.residuals(x)) == pytest.approx(expected, rel=10 * cell.exact)


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
def test_tucker_cores_of_samples_with_holes(constraints):
    model = polyad.tucker(PEAKS, (3, 2, 3), constraints=constraints)
    new = with_holes(noisy(PEAKS[..., :2], 0.5, seed=5))
    cores = model.transform(new, mode=2)
    design = np.einsum("ia,jb->ijab", *model.factors[:2]).reshape(8, 7, 6)
    solver = scipy.optimize.nnls if constraints else np.linalg.lstsq
    for k in range(2):
        seen = ~np.isnan(new[..., k])
        assert cores[..., k].ravel() == pytest.approx(
            solver(design[seen], new[seen, k])[0], abs=1e-5
        )
    rebuilt = expand(cores, [*model.factors[:2], None])
    assert model.residuals(new, 2) ** 2 == pytest.approx(np.nansum((new - rebuilt) ** 2, (0, 1)))


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
def test_samples_of_the_wrong_shape(fit):
    with pytest.raises(ValueError, match=r"calls for \('any', 7, 6\)"):
        fit(PEAKS, 3).transform(PEAKS[:, :5])


def test_samples_with_too_few_cells_are_named():
    model, new = polyad.cp(PEAKS, 3), np.full((3, 7, 6), np.nan)
    new[0], new[2, 0, 0] = PEAKS[0], 1
    with pytest.warns(UserWarning, match=r"slices \[1\]|samples at \[2\]") as caught:
        residuals = model.residuals(new)
    assert len(caught) == 2
    assert np.isnan(residuals).tolist() == [False, True, False]
