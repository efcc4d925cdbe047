"""Fits of sharded arrays. `test_sharded.py` runs these in a process that has eight devices.

XLA writes every program that it compiles to the folder ``PROGRAMS``, after partitioning it.
"""

import math
import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import polyad
from benchmarks import workloads
from polyad.backend import compiled
from polyad.data.dense import filled
from polyad.inputs.opening import opened
from tests.oracles import distance, noisy

SHAPE, RANK = (128, 96, 80), 3
FACTORS = [np.random.default_rng(size).random((size, RANK)) ** 2 for size in SHAPE]
X = noisy(workloads.from_factors(FACTORS)).astype(np.float32)
SEEN = np.random.default_rng(0).random(SHAPE) > 0.2
HOLED = np.where(SEEN, X, np.float32("nan"))
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, (SHAPE[0], 1, SHAPE[2]))
MODEL = polyad.CP(None, [factor.astype(np.float32) for factor in FACTORS])
# The widest factor is the sketch's. A shard is 37 times as large, and the smallest slice twice.
BOUND = 2 * (RANK + 10) * max(SHAPE)
COLLECTIVE = "all-gather|all-reduce|all-to-all|collective-[a-z]+|reduce-scatter"
AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit


def split(values, kind, *spec):
    sizes = (4, 2) if "b" in spec else (8,)
    mesh = jax.make_mesh(sizes, ("a", "b")[: len(sizes)], axis_types=(kind,) * len(sizes))
    return jax.device_put(values, NamedSharding(mesh, Spec(*spec)))


def crossing(program):
    """The size of each operand and result of the program's collectives."""
    lines = re.findall(r"(%[\w.-]+) = (.*?) ([\w-]+)\((.*?)\)", program)
    types = {name: kind for name, kind, _, _ in lines}
    for name, _, operation, operands in lines:
        if re.search(COLLECTIVE, operation):
            for each in name, *re.findall(r"%[\w.-]+", operands):
                for shape in re.findall(r"\[([\d,]*)\]", types[each]):
                    yield math.prod(map(int, re.findall(r"\d+", shape)))


@pytest.fixture
def largest_crossing(monkeypatch):
    """Gives the most numbers that one collective moves, in all that this test has compiled."""

    def programs():
        return set(Path(os.environ["PROGRAMS"]).glob("*after_optimizations.txt"))

    def watched(array):
        """The host reads whole arrays by this property, with no program."""
        assert array.size <= BOUND
        return value.fget(array)

    before, kind = programs(), type(jax.numpy.zeros(()))
    value = kind._value
    monkeypatch.setattr(kind, "_value", property(watched))
    return lambda: max(size for p in programs() - before for size in crossing(p.read_text("utf-8")))


def nonnegative(x):
    return polyad.cp(x, RANK, constraints="nonnegative", cell_weights=WEIGHTS)


CASES = {
    "cp": (lambda x: polyad.cp(x, RANK), X, EXPLICIT, None, "a"),
    "weighted nonnegative cp": (nonnegative, X, AUTO, None, None, "a"),
    "hosvd": (lambda x: polyad.hosvd(x, RANK), X, AUTO, "a"),
    "masked tucker": (lambda x: polyad.tucker(x, RANK, mask=SEEN), X, EXPLICIT, "b", None, "a"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fit_gives_the_unsharded_components_and_shares_only_factors(name, largest_crossing):
    fit, values, *how = CASES[name]
    model, expected = fit(x := split(values, *how)), fit(values)
    assert largest_crossing() <= BOUND
    for found, wanted in zip((model[0], *model[1]), (expected[0], *expected[1]), strict=True):
        assert found.is_fully_replicated
        assert found.sharding.mesh == x.sharding.mesh
        assert distance(np.asarray(found), wanted) < 1e-3


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT])
def test_so_does_one_under_jit(kind, largest_crossing):
    def results(x):
        return *polyad.cp(x, RANK, init=MODEL).factors, MODEL.transform(x), MODEL.residuals(x, 1)

    found = jax.jit(results)(split(X, kind, "a", "b"))
    assert largest_crossing() <= BOUND
    for own, wanted in zip(found, results(X), strict=True):
        assert distance(np.asarray(own), wanted) < 1e-3


def test_a_batch_that_is_split_gets_each_tensor_s_own_model():
    batch = X[:, :24, :16].reshape(8, 16, 24, 16)
    found, wanted = (
        polyad.hosvd(x, RANK, batch_dims=1) for x in (split(batch, EXPLICIT, "a", "b"), batch)
    )
    assert distance(found.info.relative_error, wanted.info.relative_error) < 1e-3


def test_filled_holes_stay_split(largest_crossing):
    rows = tuple(factor.T[None] for factor in MODEL.factors)
    with opened(split(HOLED, AUTO, None, "a", "b")) as tensor:
        whole = filled(tensor.data, None, rows)
        sums = compiled(lambda data: data.slice_sums(data.values, 1))(whole)
    assert largest_crossing() <= BOUND
    assert whole.values.addressable_shards[0].data.size == X.size // 8
    expected = np.where(SEEN, X, MODEL.to_tensor()).sum(axis=(0, 2), dtype=float)
    assert distance(np.asarray(sums[0]), expected) < 1e-5


@pytest.mark.parametrize(
    "fault", [lambda x: x.reshape(-1, SHAPE[2]) @ FACTORS[2], lambda x: FACTORS[1].T @ x]
)
def test_a_planted_unfolding_or_partial_product_is_found(fault, largest_crossing):
    jax.jit(fault)(split(X, AUTO, None, "a"))
    assert largest_crossing() > BOUND


def test_a_planted_read_is_found(largest_crossing):
    with pytest.raises(AssertionError):
        np.asarray(split(X, AUTO, "a"))


def test_a_small_array_is_not_moved_either(largest_crossing):
    small = X[:32, :24, :16]
    scores = polyad.CP(None, [f[:n] for f, n in zip(MODEL[1], small.shape, strict=True)]).transform
    assert distance(np.asarray(scores(split(small, AUTO, "a"))), scores(small)) < 1e-4
    assert largest_crossing() <= RANK * 32


@pytest.mark.parametrize("fit", [polyad.tensor_train, polyad.parafac2])
def test_what_would_gather_is_refused(fit):
    with pytest.raises(ValueError, match="x is sharded"):
        fit(split(X, AUTO, "a"), RANK)
    with pytest.raises(ValueError, match="x is sharded"):
        jax.jit(lambda x: fit(x, RANK))(split(X, EXPLICIT, "a"))


def test_a_mesh_of_two_types_is_refused():
    mesh = jax.make_mesh((4, 2), ("a", "b"), axis_types=(AUTO, EXPLICIT))
    with pytest.raises(ValueError, match="both Auto and Explicit"):
        polyad.cp(jax.device_put(X, NamedSharding(mesh, Spec("a", "b"))), RANK)
