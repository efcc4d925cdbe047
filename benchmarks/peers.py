"""The other libraries, each with the settings that the comparison names."""

import contextlib
import io
import itertools
import math
from importlib import import_module

import numpy as np
import tensorly.decomposition as tensorly
from tensorly import norm

from polyad.backend import namespace

TUNED = {"init": "random", "linesearch": True, "tol": 1e-8, "n_iter_max": 1000}


def tensorly_cp(rank, **options):
    return lambda x, seed: tensorly.parafac(x, rank, random_state=seed, **options)


def tensorly_masked(solver, rank, **options):
    """A TensorLy solver on data with NaN, which it takes as zeros and a mask."""

    def solve(x, seed):
        xp = namespace(x)
        seen = ~xp.isnan(x)
        filled, mask = xp.where(seen, x, 0.0), xp.astype(seen, x.dtype)
        return getattr(tensorly, solver)(filled, rank, mask=mask, random_state=seed, **options)

    return solve


def tensorly_hals(rank, **options):
    return lambda x, seed: tensorly.non_negative_parafac_hals(x, rank, random_state=seed, **options)


def tensorly_nonnegative_tucker(ranks, **options):
    solver = tensorly.non_negative_tucker_hals
    return lambda x, seed: solver(x, list(ranks), random_state=seed, **options)


def tensortools_hals(rank):
    def solve(x, seed):
        seen, solver = ~np.isnan(x), import_module("tensortools").ncp_hals
        mask = None if seen.all() else seen
        fit = solver(np.where(seen, x, 0), rank, mask=mask, random_state=seed, verbose=False)
        return np.ones(rank), list(fit.factors)

    return OnHost(solve)


def tensorfox_cp(rank):
    def solve(x, seed):
        np.random.seed(seed)  # noqa: NPY002 (TensorFox draws from the global state)
        return np.ones(rank), import_module("TensorFox").cpd(x, rank)[0]

    return OnHost(solve)


class OnHost:
    """A solver that takes the data in NumPy, whatever the backend."""

    def __init__(self, solve):
        self.solve = solve

    def prepare(self, x):
        return x

    def __call__(self, x, seed):
        return self.solve(x, seed)


def tensorly_tucker(ranks, **options):
    return lambda x, seed: tensorly.tucker(x, list(ranks), random_state=seed, **options)


def tensorly_tucker_grid(max_error):
    """Fit every feasible choice of ranks, and keep the smallest that is good enough."""

    def solve(x, seed):
        good = []
        for ranks in itertools.product(*(range(1, size + 1) for size in x.shape)):
            if max(ranks) ** 2 <= math.prod(ranks):
                model = tensorly_tucker(ranks, init="random")(x, seed)
                if norm(model.to_tensor() - x) <= max_error * norm(x):
                    good.append((math.prod(ranks) + np.dot(ranks, x.shape), model))
        return min(good, key=lambda entry: entry[0])[1]

    return solve


class Pyttb:
    """A pyttb solver. It runs on NumPy alone, and its conversion of the data is not timed."""

    def __init__(self, solver, *arguments, **options):
        self.solve = lambda x: getattr(import_module("pyttb"), solver)(x, *arguments, **options)

    def prepare(self, x):
        return import_module("pyttb").tensor(x)

    def __call__(self, x, seed):
        np.random.seed(seed)  # noqa: NPY002 (pyttb draws from the global state)
        with contextlib.redirect_stdout(io.StringIO()):
            result = self.solve(x)
        model = result[0] if isinstance(result, tuple) else result
        head = model.weights if hasattr(model, "weights") else model.core.data
        return head, model.factor_matrices
