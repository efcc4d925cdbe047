"""What is compared, and the ratio that each comparison aims at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polyad
from benchmarks import workloads as data
from benchmarks.peers import (
    TUNED,
    Pyttb,
    tensorfox_cp,
    tensorly_cp,
    tensorly_hals,
    tensorly_masked,
    tensorly_nonnegative_tucker,
    tensorly_tucker,
    tensorly_tucker_grid,
    tensortools_hals,
)

SWEEPS = 12
SIGNAL_RANKS = 1, 5, 10, 15, 20, 25


@dataclass(frozen=True)
class Case:
    """Solvers take ``(x, seed)`` and return a model, or a list of groups of rival models."""

    name: str
    make: Callable
    ours: Callable
    peers: dict
    target: float
    """How many times faster than the fastest peer."""
    per: int = 1
    """Times are divided by this, for a time per sweep."""
    gemm_columns: int = 0
    """If set, two bare matrix products over the tensor are timed too."""


def cp(rank, **options):
    return lambda x, seed: polyad.cp(x, rank, seed=seed, **options)


def nonnegative(rank):
    return cp(rank, constraints="nonnegative")


def multiplicative(rank):
    return tensorly_masked("non_negative_parafac", rank, init="random")


def masked_tucker(name, make, ranks):
    peers = {"TensorLy tuned": tensorly_masked("tucker", list(ranks), init="random")}
    return Case(
        f"tucker {name}, a fifth missing",
        lambda: data.with_holes(make(), 0.2, seed=1),
        lambda x, seed: polyad.tucker(x, ranks, seed=seed),
        peers,
        3,
    )


def to_solution(name, make, rank, target, peer="tuned"):
    settings = TUNED if peer == "tuned" else {}
    return Case(name, make, cp(rank), {f"TensorLy {peer}": tensorly_cp(rank, **settings)}, target)


def sweep(shape, rank, target):
    peers = {
        "TensorLy": tensorly_cp(rank, init="random", tol=0, n_iter_max=SWEEPS),
        "pyttb": Pyttb("cp_als", rank, maxiters=SWEEPS, stoptol=0, printitn=0),
    }
    ours = cp(rank, init="random", tol=0, max_iter=SWEEPS)
    name = f"sweep {shape[0]}^{len(shape)} rank {rank}"
    return Case(name, partial(data.noise, shape), ours, peers, target, SWEEPS, rank)


def tucker(name, make, ranks, target=3):
    peers = {
        "TensorLy tuned": tensorly_tucker(ranks, init="random"),
        "pyttb": Pyttb("tucker_als", list(ranks), printitn=0),
    }
    return Case(f"tucker {name}", make, lambda x, s: polyad.tucker(x, ranks, seed=s), peers, target)


def hosvd(name, make, ranks):
    peers = {"pyttb": Pyttb("hosvd", 1e-4, verbosity=0, ranks=list(ranks))}
    return Case(f"hosvd {name}", make, lambda x, _: polyad.hosvd(x, ranks), peers, 4)


def over_ranks(solver, ranks, runs=1, **options):
    return lambda x, seed: [
        [solver(rank, **options)(x, seed * runs + run) for run in range(runs)] for rank in ranks
    ]


def study(name, make, peer):
    return Case(
        f"select_rank {name}, against the fits alone",
        make,
        lambda x, seed: [[model] for model in polyad.select_rank(x, seed=seed).models.values()],
        {"TensorLy tuned": over_ranks(peer, range(1, 6), runs=5, **TUNED)},
        10,
    )


three_components = partial(data.planted, (60, 50, 40), 3, 0.5, 0.1)
collinear = partial(data.planted, (200,) * 3, 10, 0.9, 0.05)
orthogonal = partial(data.planted, (250,) * 3, 16, 0, 0.1)
pines = partial(data.bundled, "indian_pines")
amino = partial(data.measured, "amino")

CASES = [
    to_solution("cp collinear 200^3 rank 10", collinear, 10, 100),
    to_solution("cp orthogonal 250^3 rank 16", orthogonal, 16, 50, peer="default"),
    to_solution("cp Indian Pines rank 10", pines, 10, 50),
    to_solution("cp wave rank 2", data.wave, 2, 40, peer="default"),
    Case(
        "cp amino ranks 1-5, 5 starts",
        amino,
        over_ranks(cp, range(1, 6), starts=5),
        {"TensorLy tuned": over_ranks(tensorly_cp, range(1, 6), runs=5, **TUNED)},
        15,
    ),
    study("amino", amino, tensorly_cp),
    study("60x50x40", three_components, tensorly_cp),
    study(
        "60x50x40, a third missing",
        lambda: data.with_holes(three_components(), 1 / 3, seed=1),
        partial(tensorly_masked, "parafac"),
    ),
    Case(
        "select_rank organic matter ranks 1-8, against one fit",
        data.organic_matter,
        lambda x, seed: (
            polyad.select_rank(x, range(1, 9), constraints="nonnegative", seed=seed).model
        ),
        {"tensortools": tensortools_hals(6)},
        0.5,
    ),
    Case(
        "select_tucker_ranks tongue",
        data.tongue,
        lambda x, seed: polyad.select_tucker_ranks(x, 0.05, seed=seed).model,
        {"TensorLy tuned, in a loop": tensorly_tucker_grid(0.05)},
        10,
    ),
    to_solution("cp amino rank 3", amino, 3, 2),
    Case(
        "cp tongue ranks 2-50, 200 sweeps",
        data.tongue,
        over_ranks(cp, range(2, 51), init="random", tol=0, max_iter=200),
        {"TensorLy": over_ranks(tensorly_cp, range(2, 51), init="random", tol=0, n_iter_max=200)},
        2,
    ),
    tucker("250^3 ranks 16", orthogonal, (16, 16, 16)),
    tucker("Indian Pines", pines, (30, 30, 10)),
    hosvd("250^3 ranks 16", orthogonal, (16, 16, 16)),
    hosvd("Indian Pines", pines, (30, 30, 10)),
    sweep((250,) * 3, 16, 2),
    sweep((300,) * 3, 64, 2.5),
    sweep((60,) * 4, 16, 3.5),
    Case(
        "masked cp, 70% missing",
        data.mostly_missing,
        cp(6),
        {"TensorLy tuned": tensorly_masked("parafac", 6, **TUNED)},
        20,
    ),
    Case(
        "nonnegative cp Dorrit rank 4",
        data.dorrit,
        nonnegative(4),
        # TensorLy's HALS takes no mask, and this solver needs these iterations to get close.
        {"TensorLy": tensorly_masked("non_negative_parafac", 4, init="random", n_iter_max=5000)},
        30,
    ),
    Case(
        "nonnegative cp 150x140x130 rank 10",
        data.squared_uniform,
        nonnegative(10),
        {
            "TensorLy HALS": tensorly_hals(10),
            "TensorLy HALS random": tensorly_hals(10, init="random"),
            "tensortools": tensortools_hals(10),
        },
        5,
    ),
    Case(
        "nonnegative cp organic matter rank 6",
        data.organic_matter,
        nonnegative(6),
        {"tensortools": tensortools_hals(6)},
        6,
    ),
    Case(
        "nonnegative cp cell signals rank 25",
        data.cell_signals,
        nonnegative(25),
        {"TensorLy": multiplicative(25)},
        30,
    ),
    Case(
        "nonnegative cp cell signals ranks 1-25",
        data.cell_signals,
        over_ranks(nonnegative, SIGNAL_RANKS),
        {"TensorLy": over_ranks(multiplicative, SIGNAL_RANKS)},
        60,
    ),
    Case(
        "nonnegative cp Indian Pines rank 10",
        pines,
        nonnegative(10),
        {"TensorLy HALS": tensorly_hals(10, init="random"), "tensortools": tensortools_hals(10)},
        6,
    ),
    to_solution("cp Indian Pines rank 100", pines, 100, 8, peer="default"),
    *(
        Case(
            f"cp Indian Pines rank {rank}, against TensorFox",
            pines,
            cp(rank),
            {"TensorFox": tensorfox_cp(rank)},
            10,
        )
        for rank in (10, 30)
    ),
    Case(
        "nonnegative tucker Indian Pines",
        pines,
        lambda x, seed: polyad.tucker(x, (20, 20, 8), constraints="nonnegative", seed=seed),
        {"TensorLy HALS": tensorly_nonnegative_tucker((20, 20, 8), init="random")},
        5,
    ),
    masked_tucker("Indian Pines", pines, (20, 20, 8)),
    masked_tucker("100^3 ranks 8", partial(data.planted, (100,) * 3, 8, 0.5, 0.1), (8, 8, 8)),
    masked_tucker("amino", amino, (3, 3, 3)),
]

# Real tensors that nothing was tuned to: the target is only never to be slower.
OTHER_TENSORS = {
    "tongue": (data.tongue, (1, 2, 3, 7, 20)),
    "COVID-19 serology": (partial(data.bundled, "covid19_serology"), (1, 3, 6)),
    "IL-2 response": (partial(data.filled, "IL2data"), (2, 6)),
    "kinetic": (partial(data.filled, "kinetic"), (2,)),
    "chromatograms": (partial(data.measured, "hplc_dad_goldenrod"), (2, 5)),
    "Indian Pines patches": (lambda: pines()[:140, :140, ::10].reshape(14, 10, 14, 10, 20), (3,)),
}


def other_cases():
    for name, (make, ranks) in OTHER_TENSORS.items():
        for rank in ranks:
            yield to_solution(f"real {name} cp rank {rank}", make, rank, 1)
            if rank <= 4:
                peers = {"TensorLy tuned": lambda x, s, r=rank: tuned_tucker(x, r, s)}
                ours = partial(lambda r, x, seed: polyad.tucker(x, r, seed=seed), rank)
                yield Case(f"real {name} tucker rank {rank}", make, ours, peers, 1)


def tuned_tucker(x, rank, seed):
    return tensorly_tucker([rank] * x.ndim, init="random")(x, seed)


CASES += other_cases()
