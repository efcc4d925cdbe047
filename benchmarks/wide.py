"""Every public function, at three sizes and on shapes that nothing was tuned to, beside a peer."""

import argparse
import contextlib
import io
import re
import tempfile
import time
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorly as tl
import tlviz
from matplotlib.figure import Figure
from tensorly import decomposition as theirs

import polyad
from benchmarks import workloads
from benchmarks.measure import to_numpy
from benchmarks.peers import TUNED, tensorly_masked
from polyad import algebra, diagnostics, plot
from polyad.backend import Placement, first_array
from polyad.cli.main import main as command

SHAPES = {
    "tiny": ((12, 10, 8), 2),
    "usual": ((60, 100, 50), 4),
    "large": ((130, 215, 108), 4),
    "long": ((20_000, 6, 5), 3),
    "thin": ((400, 3, 350), 3),
    "order 5": ((12, 11, 10, 14, 13), 3),
    "float32": ((70, 90, 60), 5),
    "high rank": ((64, 60, 56), 30),
}


class Given:
    """One tensor, and what the functions need beside it."""

    def __init__(self, name, backend, folder):
        (shape, self.r), self.place = SHAPES[name], Placement.named(backend).backend.place
        rng, self.folder = np.random.default_rng(1), Path(folder)
        signal = workloads.from_factors([rng.random((size, self.r)) ** 2 for size in shape])
        self.host = workloads.with_noise(signal, 0.1, rng).astype("f4" if "32" in name else "f8")
        self.x = self.place(self.host, None)
        self.holed = self.place(np.where(rng.random(shape) < 0.2, np.nan, self.host), None)
        self.counts = self.place(
            rng.poisson(2 * signal / signal.mean()).astype(self.host.dtype), None
        )
        self.ranks = [min(self.r, size) for size in shape]
        self.cube = self.x.reshape((*shape[:2], -1))
        side = min(self.cube.shape[0], self.cube.shape[2])
        self.square = self.place(np.moveaxis(to_numpy(self.cube), 2, 1)[:side, :side].copy(), None)
        np.save(self.folder / "x.npy", self.host)

    @cached_property
    def cp(self):
        return polyad.cp(self.x, self.r)

    @cached_property
    def pair(self):
        return tuple(self.cp.to("numpy"))

    @cached_property
    def tucker(self):
        return polyad.tucker(self.x, self.ranks)

    @cached_property
    def train(self):
        return polyad.tensor_train(self.x, self.r)

    def run(self, line):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.chdir(self.folder):
            assert command(line.split()) == 0


def drawn(draw, *arguments):
    return draw(*arguments, ax=Figure())


NONNEGATIVE = {"constraints": "nonnegative"}
# name: (polyad, its peer or None)
CALLS = {
    "cp": (
        lambda g: polyad.cp(g.x, g.r),
        lambda g: theirs.parafac(g.x, g.r, random_state=0, **TUNED),
    ),
    "cp nonnegative": (
        lambda g: polyad.cp(g.x, g.r, **NONNEGATIVE),
        lambda g: theirs.non_negative_parafac_hals(g.x, g.r, init="random", random_state=0),
    ),
    "cp NaN": (
        lambda g: polyad.cp(g.holed, g.r),
        lambda g: tensorly_masked("parafac", g.r, **TUNED)(g.holed, 0),
    ),
    "cp Poisson": (lambda g: polyad.cp(g.counts, g.r, loss="poisson"), None),
    "cp Bernoulli": (
        lambda g: polyad.cp(g.counts > 1, g.r, loss="bernoulli", constraints=polyad.Ridge(1e-3)),
        None,
    ),
    "tucker": (
        lambda g: polyad.tucker(g.x, g.ranks),
        lambda g: theirs.tucker(g.x, g.ranks, init="random", random_state=0),
    ),
    "tucker nonnegative": (
        lambda g: polyad.tucker(g.x, g.ranks, **NONNEGATIVE),
        lambda g: theirs.non_negative_tucker_hals(g.x, g.ranks, init="random", random_state=0),
    ),
    "tucker NaN": (
        lambda g: polyad.tucker(g.holed, g.ranks),
        lambda g: tensorly_masked("tucker", g.ranks, init="random")(g.holed, 0),
    ),
    "hosvd": (
        lambda g: polyad.hosvd(g.x, g.ranks),
        lambda g: theirs.tucker(g.x, g.ranks, n_iter_max=0),
    ),
    "hosvd max_error": (lambda g: polyad.hosvd(g.x, max_error=0.11), None),
    "rescal": (lambda g: polyad.rescal(g.square, g.r), None),
    "parafac2": (
        lambda g: polyad.parafac2(g.cube, g.r),
        lambda g: theirs.parafac2(g.cube, g.r, random_state=0),
    ),
    "tensor_train": (
        lambda g: polyad.tensor_train(g.x, g.r),
        lambda g: theirs.tensor_train(g.x, g.r),
    ),
    "tensor_train max_error": (lambda g: polyad.tensor_train(g.x, max_error=0.11), None),
    "round": (lambda g: g.train.round(2), None),
    "select_rank": (lambda g: polyad.select_rank(g.x, range(g.r - 1, g.r + 2)).model, None),
    "select_tucker_ranks": (lambda g: polyad.select_tucker_ranks(g.x, 0.11).model, None),
    "compare": (lambda g: polyad.compare(g.x, g.cp, g.tucker), None),
    "preprocess": (lambda g: polyad.preprocess(g.x, center=0, scale=1), None),
    "transform": (lambda g: g.cp.transform(g.x), None),
    "residuals": (lambda g: g.tucker.residuals(g.x), None),
    "varimax": (lambda g: g.tucker.varimax(), None),
    "to_tensor": (lambda g: g.cp.to_tensor(), lambda g: tl.cp_to_tensor(tuple(g.cp))),
    "at": (lambda g: g.tucker.at(np.ones((10_000, g.host.ndim), int)), None),
    "unfold": (lambda g: algebra.unfold(g.x, 1), lambda g: tl.unfold(g.x, 1)),
    "mode_product": (
        lambda g: algebra.mode_product(g.x, g.cp.factors[1].T, 1),
        lambda g: tl.tenalg.mode_dot(g.x, g.cp.factors[1].T, 1),
    ),
    "khatri_rao": (
        lambda g: algebra.khatri_rao(g.cp.factors[1:]),
        lambda g: tl.tenalg.khatri_rao(g.cp.factors[1:]),
    ),
    "mttkrp": (
        lambda g: algebra.mttkrp(g.x, g.cp.factors, 1),
        lambda g: tl.tenalg.unfolding_dot_khatri_rao(g.x, (None, g.cp.factors), 1),
    ),
    "norm": (lambda g: algebra.norm(g.x), lambda g: tl.norm(g.x)),
    "truncated_svd": (
        lambda g: algebra.truncated_svd(algebra.unfold(g.x, 0), g.r),
        lambda g: tl.truncated_svd(tl.unfold(g.x, 0), g.r),
    ),
    "sse": (
        lambda g: diagnostics.sse(g.cp, g.x),
        lambda g: tlviz.model_evaluation.sse(g.pair, g.host),
    ),
    "core_consistency": (
        lambda g: diagnostics.core_consistency(g.cp, g.x),
        lambda g: tlviz.model_evaluation.core_consistency(g.pair, g.host),
    ),
    "factor_match_score": (
        lambda g: diagnostics.factor_match_score(g.cp, g.cp),
        lambda g: tlviz.factor_tools.factor_match_score(g.pair, g.pair),
    ),
    "align": (
        lambda g: diagnostics.align(g.cp, g.cp),
        lambda g: tlviz.factor_tools.permute_cp_tensor(g.pair, reference_cp_tensor=g.pair),
    ),
    "outliers": (
        lambda g: diagnostics.outliers(g.cp, g.x),
        lambda g: tlviz.outliers.compute_outlier_info(g.pair, g.host),
    ),
    "resolve_signs": (
        lambda g: diagnostics.resolve_signs(g.cp, g.x),
        lambda g: tlviz.postprocessing.resolve_cp_sign_indeterminacy(g.pair, g.host),
    ),
    "variation": (lambda g: diagnostics.variation(g.cp, g.x), None),
    "tidy": (lambda g: diagnostics.tidy(g.cp), None),
    "split_half": (lambda g: diagnostics.split_half(g.x, g.r), None),
    "cross_validate": (lambda g: diagnostics.cross_validate(g.x, g.r), None),
    "bootstrap": (lambda g: diagnostics.bootstrap(g.cp, g.x, replicates=20), None),
    "plot.components": (lambda g: drawn(plot.components, g.cp), None),
    "plot.qq": (lambda g: drawn(plot.qq, g.cp, g.x), None),
    "report": (lambda g: polyad.report(g.cp, g.x, g.folder / "r.html"), None),
    "save and load": (
        lambda g: g.cp.save(g.folder / "m.npz") or polyad.load(g.folder / "m.npz"),
        None,
    ),
    "export": (lambda g: g.cp.export(g.folder / "m.csv"), None),
    "read": (lambda g: polyad.read(g.folder / "x.npy"), None),
    "polyad cp": (lambda g: g.run(f"cp x.npy -r {g.r} --out m.npz"), None),
    "polyad transform": (lambda g: g.run("transform m.npz x.npy --out s.csv"), None),
}


def seconds(call, given):
    """The least time of a few calls, which leaves out compilation. A slow call is made once."""
    times = []
    while len(times) < 7 and ((len(times) < 2 and sum(times) < 12) or sum(times) < 0.15):
        start = time.perf_counter()
        result = call(given)
        last = first_array(tuple(result) if hasattr(result, "to_tensor") else result)
        getattr(last, "block_until_ready", bool)()
        times.append(time.perf_counter() - start)
        if times[0] > 1 and "jax" not in type(given.x).__module__:
            break
    return min(times)


def entry(ours, peer, given, backend):
    took = seconds(ours, given)
    if peer is None:
        return f"{1e3 * took:.3g}"
    with tl.backend_context({"torch": "pytorch"}.get(backend, backend)):
        try:
            return f"{1e3 * took:.3g} ({seconds(peer, given) / took:.2g}×)"
        except (ValueError, AssertionError, RuntimeError, MemoryError):
            return f"{1e3 * took:.3g} (fails)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--only", default="", help="a pattern that names of calls must match")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Milliseconds, and how many times faster than the peer")
    print(" " * 23, *(f"{name:>16}" for name in options.shapes))
    with contextlib.ExitStack() as stack:
        folders = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in options.shapes)
        tensors = [Given(name, options.backend, next(folders)) for name in options.shapes]
        for name, (ours, peer) in CALLS.items():
            if re.search(options.only, name):
                row = (
                    entry(ours, None if options.alone else peer, g, options.backend)
                    for g in tensors
                )
                print(f"{name:23}", *(f"{each:>16}" for each in row), flush=True)


if __name__ == "__main__":
    main()
