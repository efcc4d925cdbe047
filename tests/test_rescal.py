"""RESCAL, and varimax rotation."""

import numpy as np
import pytest
import scipy.optimize

import polyad
from tests.cells import Cell, host
from tests.oracles import distance, multilinear, noisy, tensor_of, with_holes

DOUBLE = Cell("numpy", "cpu", "float64")


def relations(cell, size=20, rank=3):
    rng = np.random.default_rng(0)
    entities = cell.random(rng, size, rank)
    return np.einsum("ia,abk,jb->ijk", entities, cell.random(rng, rank, rank, 4), entities)


def test_hidden_links_are_recovered(cell):
    x = relations(cell)
    model = polyad.rescal(cell.array(with_holes(x, 0.5)), 3)
    core, entities = map(host, model)
    assert cell.holds(model.entities)
    assert distance(np.einsum("ia,abk,jb->ijk", entities, core, entities), x) < 10 * cell.exact
    assert entities.conj().T @ entities == pytest.approx(np.eye(3), abs=cell.exact)
    assert (model.shape, model.n_parameters) == ((20, 20, 4), 60 + 36)


@pytest.mark.parametrize("init", ["auto", "random"])
def test_symmetric_relations(init):
    x = relations(DOUBLE)
    x = x + x.transpose(1, 0, 2)
    assert distance(polyad.rescal(x, 3, init=init).to_tensor(), x) < 1e-10


def test_links_between_groups_are_predicted(rng):
    groups, linked = rng.integers(4, size=60), rng.random((4, 4, 3)) < 0.4
    x = linked[groups][:, groups]
    hidden = rng.random(x.shape) < 0.7
    scores = polyad.rescal(x, 4, mask=~hidden, ridge=0.1).to_tensor()
    assert np.mean((scores > 0.5)[hidden] == x[hidden]) > 0.999


@pytest.mark.parametrize("scale", [1, 1e-60])
def test_the_ridge_fit_minimises_its_stated_loss(rng, scale):
    x = with_holes(noisy(relations(DOUBLE, 6, 2), 0.3), 0.2)
    model = polyad.rescal(scale * x, 2, ridge=0.5 * scale ** (4 / 3), tol=1e-12)

    def residuals(flat):
        a, r = flat[:12].reshape(6, 2), flat[12:].reshape(2, 2, 4)
        misfit = np.nan_to_num(np.einsum("ia,abk,jb->ijk", a, r, a) - x)
        return np.r_[misfit.ravel(), 0.5**0.5 * flat]

    best = min(
        2 * scipy.optimize.least_squares(residuals, s).cost for s in rng.standard_normal((3, 28))
    )
    assert model.info.history[-1] ** 2 * np.nansum(x**2) == pytest.approx(best, rel=1e-6)
    assert model.info.relative_error == pytest.approx(distance(model.to_tensor() / scale, x))


def test_refusals():
    with pytest.raises(ValueError, match=r"\(entities, entities, relations\)"):
        polyad.rescal(np.ones((4, 5, 2)), 2)
    with pytest.raises(ValueError, match="more than the 4 entities"):
        polyad.rescal(np.ones((4, 4, 2)), 5)


def test_varimax_keeps_the_tensor(cell):
    model = polyad.hosvd(cell.array(multilinear(cell, (16, 15, 14), (4, 3, 2))), (4, 3, 2))
    rotated = model.varimax([0, -1])
    assert distance(tensor_of(rotated), tensor_of(model)) < cell.exact
    assert np.array_equal(host(rotated.factors[1]), host(model.factors[1]))
    before, after = (np.var(abs(host(m.factors[0])) ** 2, axis=0).sum() for m in (model, rotated))
    assert after > 1.1 * before


def test_varimax_finds_simple_structure(rng):
    simple = np.linalg.qr(np.kron(np.eye(3), np.ones((4, 1))) * (1 + rng.random((12, 1))))[0]
    mixed = simple @ np.linalg.qr(rng.standard_normal((3, 3)))[0]
    factor = polyad.Tucker(rng.random((3, 2)), [mixed, None]).varimax().factors[0]
    assert np.sort(factor, axis=1) == pytest.approx(np.sort(abs(simple), axis=1), abs=1e-7)


def test_an_unobserved_entity_is_named():
    x = relations(DOUBLE)
    x[3], x[5], x[:, 5] = np.nan, np.nan, np.nan
    with pytest.warns(UserWarning, match=r"slices \[5\] of mode 0"):
        polyad.rescal(x, 3)


def test_a_ridge_that_dwarfs_the_data():
    model = polyad.rescal(np.float32(1e-20 * relations(DOUBLE)), 3, ridge=1)
    assert model.info.relative_error == pytest.approx(1)
