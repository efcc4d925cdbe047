"""The parts of projected Gauss–Newton, against matrices that are written out."""

import numpy as np
import pytest

from polyad.backend import backend_of
from polyad.data.questions import Pattern
from polyad.kernels.side_by_side import by_entry_product, inverses
from polyad.solvers.cp.curvature import Curvature, times
from tests.cells import host


def tensor(factors):
    return np.einsum("ri,rj,rk,rl->ijkl", *factors)


@pytest.mark.parametrize("modes", [None, (1, 3), (2, 0)])
def test_the_curvature_is_that_of_the_weighted_jacobian(modes, rng):
    shape = (3, 4, 5, 2)
    factors, moves, probes = ([rng.standard_normal((2, n)) for n in shape] for _ in range(3))
    weights, pattern = np.ones(shape), None
    if modes:
        pattern = Pattern(rng.random((1, *(shape[m] for m in modes))), modes)
        weights = np.einsum(weights, range(4), pattern.weights[0], modes, range(4))

    def change(moves):
        return sum(tensor([*factors[:m], moves[m], *factors[m + 1 :]]) for m in range(4))

    curvature, batch = Curvature(tuple(f[None] for f in factors), pattern), [m[None] for m in moves]
    parts = zip(curvature.blocks, batch, curvature.coupled(batch), probes, strict=True)
    found = sum(np.sum(probe * (times(block, move) + rest)) for block, move, rest, probe in parts)
    assert found == pytest.approx(np.sum(weights * change(moves) * change(probes)))


def test_inverses_within_the_rows_that_are_kept(real_cell, rng):
    rows = rng.standard_normal((7, 4, 9)) * np.geomspace(1, 100, 4)[:, None]
    grams, kept, rhs = rows @ rows.mT, rng.random((4, 7)) < 0.7, rng.standard_normal((4, 7))
    matrices, flags, sides = (
        real_cell.array(a[None]) for a in (grams.transpose(1, 2, 0), kept, rhs)
    )
    with backend_of(sides).precision(sides):
        found = host(by_entry_product(inverses(matrices, flags), sides))[0]
    for gram, own, side, solution in zip(grams, kept.T, rhs.T, found.T, strict=True):
        assert np.allclose(gram[own] @ solution, side[own], atol=0.02 if real_cell.single else 1e-8)
        assert not solution[~own].any()
