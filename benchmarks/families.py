"""Planted problems with holes, constraints and unequal components. The tests use them too."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np

import polyad
from benchmarks.workloads import from_factors, with_noise

SHAPE, RANK, TUCKER_RANKS = (40, 30, 20), 5, (4, 4, 3)
CELLS = ["complete", "random holes", "fibres", "blocks", "cell weights", "sparse"]
CONSTRAINTS = {"free": None, "nonnegative": "nonnegative", "unimodal": {1: "unimodal"}}
COMPONENTS = ["equal", "1000 apart", "collinear"]
FOUND = 1.001  # times the planted model's loss, which a fit must reach


class Family(NamedTuple):
    model: str
    cells: str
    constraint: str
    components: str

    def __str__(self):
        return ", ".join(self)


FAMILIES = [Family(*f) for f in itertools.product(["cp", "tucker"], CELLS, CONSTRAINTS, COMPONENTS)]


def attempt(family, seed, dtype="float64", **options):
    """The default fit of one problem, and its loss over that of the planted model."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    signal = planted_signal(family, rng)
    level = 10 ** rng.uniform(-4, np.log10(0.3)) if seed % 2 else usual_noise(family)
    x, weights = with_noise(signal, level, rng).astype(dtype), cell_weights(family.cells, rng)
    given, more = as_given(x, weights, family.cells)
    fit, rank = (polyad.cp, RANK) if family.model == "cp" else (polyad.tucker, TUCKER_RANKS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        constraints = CONSTRAINTS[family.constraint]
        model = fit(given, rank, constraints=constraints, seed=seed, **more, **options)
    ours, planted = (np.sum(weights * (x - each) ** 2) for each in (model.to_tensor(), signal))
    return model, ours / planted


def usual_noise(family):
    """That of half the seeds. The others draw theirs, from 1e-4 to 0.3."""
    return {"equal": 0.3, "1000 apart": 1e-4, "collinear": 0.05}[family.components]


def planted_signal(family, rng):
    ranks = (RANK,) * 3 if family.model == "cp" else TUCKER_RANKS
    factors = [factor(family, mode, rank, rng) for mode, rank in enumerate(ranks)]
    spread = 1000 if family.components == "1000 apart" else 1
    if family.model == "cp":
        return from_factors(factors, np.geomspace(1, 1 / spread, RANK))
    core = rng.standard_normal(ranks)
    core = core**2 if family.constraint == "nonnegative" else core
    core *= np.geomspace(1, 1 / spread, ranks[0])[:, None, None]
    return np.einsum("pqr,ip,jq,kr->ijk", core, *factors, optimize=True)


def factor(family, mode, rank, rng):
    """Unit columns. Collinear ones have cosines of about 0.9, and peaks overlap as much."""
    size, is_collinear = SHAPE[mode], family.components == "collinear"
    if family.constraint == "unimodal" and mode == 1:
        centres = (rng.permutation(rank) + rng.uniform(0.3, 0.7, rank)) / rank
        widths = rng.uniform(0.8, 1.2, rank) * (0.45 if is_collinear else 0.15)
        columns = np.exp(-(((np.linspace(0, 1, size)[:, None] - centres) / widths) ** 2))
    else:
        columns = rng.standard_normal((size, rank + 1))
        columns = np.abs(columns) if family.constraint == "nonnegative" else columns
        shared = 1 if family.constraint == "nonnegative" else 3
        columns = columns[:, 1:] + is_collinear * shared * columns[:, :1]
    return columns / np.linalg.norm(columns, axis=0)


def cell_weights(cells, rng):
    """How much each cell counts, with 0 for a missing one."""
    if cells == "cell weights":
        return 10 ** rng.uniform(-3, 0, SHAPE)
    seen = {
        "complete": lambda: True,
        "random holes": lambda: rng.random(SHAPE) > 0.7,
        "fibres": lambda: rng.random((*SHAPE[:2], 1)) > 0.5,
        # Each subject drops out at a random time, from the fourth on.
        "blocks": lambda: np.arange(SHAPE[2]) < rng.integers(3, SHAPE[2] + 4, (SHAPE[0], 1, 1)),
        "sparse": lambda: rng.random(SHAPE) > 0.85,
    }[cells]()
    return np.broadcast_to(seen, SHAPE).astype(float)


def as_given(x, weights, cells):
    """The data as a user would pass it, and the options that go with it."""
    if cells == "cell weights":
        return x, {"cell_weights": weights}
    if cells == "sparse":
        import sparse

        return sparse.COO(np.array(np.nonzero(weights)), x[weights > 0], SHAPE), {
            "absent": "missing"
        }
    return np.where(weights > 0, x, np.nan), {}
