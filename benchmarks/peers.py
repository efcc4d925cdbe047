"""The other libraries, each with the settings that the comparison names."""

import contextlib
import io

import numpy as np
import pyttb
import tensorly.decomposition as tensorly

TUNED = {"init": "random", "linesearch": True, "tol": 1e-8, "n_iter_max": 1000}


def tensorly_cp(rank, **options):
    return lambda x, seed: tensorly.parafac(x, rank, random_state=seed, **options)


def tensorly_tucker(ranks, **options):
    return lambda x, seed: tensorly.tucker(x, list(ranks), random_state=seed, **options)


class Pyttb:
    """A pyttb solver. It runs on NumPy alone, and its conversion of the data is not timed."""

    prepare = staticmethod(pyttb.tensor)

    def __init__(self, solver, *arguments, **options):
        self.solve = lambda x: getattr(pyttb, solver)(x, *arguments, **options)

    def __call__(self, x, seed):
        np.random.seed(seed)  # noqa: NPY002 (pyttb draws from the global state)
        with contextlib.redirect_stdout(io.StringIO()):
            result = self.solve(x)
        model = result[0] if isinstance(result, tuple) else result
        head = model.weights if isinstance(model, pyttb.ktensor) else model.core.data
        return head, model.factor_matrices
