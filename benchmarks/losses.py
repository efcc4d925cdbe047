"""Dense CP of three million cells under each loss, beside the GCP of pyttb and of GenTen."""

import argparse
import contextlib
import functools
import io
import logging
import time
import warnings

import numpy as np
from scipy.special import expit

import polyad
from benchmarks.workloads import from_factors

SHAPE, RANK = (150, 140, 143), 5


def planted(name, rng):
    """The data, and our loss."""
    positive = from_factors([rng.gamma(1, size=(size, RANK)) for size in SHAPE])
    signed = from_factors([rng.standard_normal((size, RANK)) for size in SHAPE])
    if name == "huber":
        spikes = rng.choice([0, -100, 100], SHAPE, p=[0.95, 0.025, 0.025])
        return signed + 0.2 * rng.standard_normal(SHAPE) + spikes, polyad.Huber(0.27)
    if name == "bernoulli":
        return (rng.random(SHAPE) < expit(signed / 2)) * 1.0, polyad.Bernoulli()
    if name == "gamma":
        return positive * rng.gamma(10, 0.1, SHAPE), polyad.Gamma()
    if name == "poisson":
        return rng.poisson(positive) * 1.0, polyad.Poisson()
    return rng.poisson(positive * rng.gamma(2, 0.5, SHAPE)) * 1.0, polyad.NegativeBinomial(0.5)


def by_pyttb(x, loss, seconds):
    """L-BFGS-B on the same loss, stopped after so many seconds if it has not converged."""
    import pyttb
    from pyttb.gcp import handles
    from pyttb.gcp.optimizers import LBFGSB

    end = time.perf_counter() + seconds

    def watch(_):
        if time.perf_counter() > end:
            raise StopIteration

    name = "bernoulli_logit" if loss == "bernoulli" else str(loss)
    trials = 1 / loss.dispersion if loss == "negative_binomial" else 1  # its model is the odds
    given = {"huber": vars(loss), "negative_binomial": {"num_trials": trials}}.get(name, {})
    own = (functools.partial(getattr(handles, name + end), **given) for end in ("", "_grad"))
    if loss == "negative_binomial":  # its own gradient is not that of its loss
        own = next(own), lambda x, m: (trials + x) / (1 + m) - x / (m + handles.EPS)
    objective = *own, 0.0 if loss.nonnegative else -np.inf
    np.random.seed(0)  # noqa: NPY002 (it draws its start from there)
    model = pyttb.gcp_opt(pyttb.tensor(x), RANK, objective, LBFGSB(callback=watch), printitn=0)[0]
    return trials * model.full().data


def by_genten(x, loss, seconds):
    """None where it lacks the loss."""
    import pygenten

    if str(loss) not in ("poisson", "gamma"):
        return None
    given = {"rank": RANK, "type": str(loss), "printitn": 0, "seed": 1}
    model = pygenten.gcp_opt(pygenten.Tensor(np.asfortranarray(x)), **given)[0]
    return from_factors([np.array(model[mode]) for mode in range(3)], np.array(model.weights))


def main():
    names = ["poisson", "bernoulli", "negative_binomial", "gamma", "huber"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=float, default=60, help="after which pyttb is stopped")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    solvers = {"pyttb": by_pyttb, "GenTen": by_genten}
    solvers = {"polyad": lambda x, loss, _: polyad.cp(x, RANK, loss=loss).to_tensor()} | solvers
    for name in options.only:
        x, loss = planted(name, np.random.default_rng(0))
        for solver, solve in solvers.items():
            start = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()):
                values = solve(x, loss, options.seconds)
            if values is not None:
                took, deviance = time.perf_counter() - start, 2 * loss.value(x, values).sum()
                print(f"{name}, {solver}: {took:.2f} s, deviance {deviance:.1f}", flush=True)


if __name__ == "__main__":
    main()
