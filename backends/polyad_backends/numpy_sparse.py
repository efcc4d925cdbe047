"""Sparse kernels for NumPy, compiled by Numba and cached on disk where that can be written.

Each thread sums its own run of cells. They are Python's threads, since Numba's own pool aborts
the process if two fits use it at once.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from polyad.backend import Array
from polyad.system.extras import need
from polyad_backends.numba_loops import compiled_loop
from polyad_backends.switches import SharedContext

_WORTH_A_THREAD = 10**6  # multiplications

Arrays = Sequence[Array]


@SharedContext
def _quiet_blas() -> AbstractContextManager[Any]:
    limits: AbstractContextManager[Any] = need("threadpoolctl", "sparse").threadpool_limits(
        1, "blas"
    )
    return limits


def fitting(values: Array) -> AbstractContextManager[Any]:
    """Idle BLAS threads spin, and would take half of the cores from these kernels."""
    return _quiet_blas if values.size >= _WORTH_A_THREAD // 8 else nullcontext()


def scatter(sums: Array, index: Array, terms: Array) -> Array:
    """See `polyad.kernels.sparse`, as for the others."""
    _add_rows(sums, index, np.ascontiguousarray(terms))
    return sums


def product_sums(values: Array, index: Array, size: int, tables: Arrays, indices: Arrays) -> Array:
    """The MTTKRP."""
    return _sums(_add_products, values, index, (size, tables[0].shape[2]), tables, indices)


def outer_sums(values: Array, index: Array, size: int, tables: Arrays, indices: Arrays) -> Array:
    """The projection."""
    columns = math.prod(table.shape[2] for table in tables)
    return _sums(_add_outer_products, values, index, (size, columns), tables, indices)


def cp_values(first: Array, tables: Arrays, indices: Arrays) -> Array:
    """The model at the cells."""
    tables = _packed([first, *tables])
    values = np.empty((len(tables[0]), len(indices[0])), first.dtype)
    threads = _count_threads(values.size * first.shape[2])
    _in_runs(
        functools.partial(_fill_values, values, tables, tuple(indices)), len(indices[0]), threads
    )
    return values


def _sums(
    add: Any, values: Array, index: Array, shape: tuple[int, int], tables: Arrays, indices: Arrays
) -> Array:
    values, *tables = _packed([values, *tables])
    # Each thread's own sums must be small beside the cells that it reads.
    threads = min(_count_threads(values.size * shape[1]), 1 + len(index) // (8 * shape[0]))

    double = np.result_type(values, tables[0], np.float64)

    def run(first: int, last: int) -> Array:
        sums = np.zeros((len(values), *shape), double)  # long sums lose digits in single precision
        add(sums, values, index, tuple(tables), tuple(indices), first, last)
        return sums

    sums = functools.reduce(np.ndarray.__iadd__, _in_runs(run, len(index), threads))
    return sums.astype(tables[0].dtype, copy=False)


def _packed(arrays: Arrays) -> tuple[Array, ...]:
    """Arrays of one batch length, that are all of one type to Numba."""
    batch = max(map(len, arrays))
    spread = (a if len(a) == batch else np.repeat(a, batch, axis=0) for a in arrays)
    return tuple(np.require(array, requirements=("C", "W")) for array in spread)


def _count_threads(work: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, work // _WORTH_A_THREAD))


def _in_runs(run: Callable[[int, int], Array], cells: int, threads: int) -> list[Array]:
    if threads == 1:
        return [run(0, cells)]
    edges = [cells * k // threads for k in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(run, edges[1:], edges[2:])
        return [run(0, edges[1]), *others]


@compiled_loop
def _add_rows(sums: Array, index: Array, terms: Array) -> None:
    for member in range(len(terms)):
        for cell in range(len(index)):
            for column in range(terms.shape[2]):
                sums[member, index[cell], column] += terms[member, cell, column]


@compiled_loop
def _add_products(
    sums: Array, values: Array, index: Array, tables: Arrays, indices: Arrays, first: int, last: int
) -> None:
    # The innermost loop is vectorised only if it looks nothing up in a tuple.
    terms, heads, tails = np.ones(sums.shape[2], sums.dtype), indices[0], indices[-1]
    for member in range(len(sums)):
        own, head, tail = sums[member], tables[0][member], tables[-1][member]
        for cell in range(first, last):
            value, entry = values[member, cell], np.uint32(index[cell])
            i, k = np.uint32(heads[cell]), np.uint32(tails[cell])
            if len(tables) > 2:
                _middle_product(terms, tables, indices, member, cell)
            for column in range(len(terms)):
                term = value * head[i, column]
                term = term * tail[k, column] if len(tables) > 1 else term
                own[entry, column] += term * terms[column] if len(tables) > 2 else term


@compiled_loop
def _middle_product(terms: Array, tables: Arrays, indices: Arrays, member: int, cell: int) -> None:
    for mode in range(1, len(tables) - 1):
        table, i = tables[mode], np.uint32(indices[mode][cell])
        for column in range(len(terms)):
            terms[column] = table[member, i, column] * (terms[column] if mode > 1 else 1)


@compiled_loop
def _add_outer_products(
    sums: Array, values: Array, index: Array, tables: Arrays, indices: Arrays, first: int, last: int
) -> None:
    terms, inner = np.empty(sums.shape[2], sums.dtype), tables[-1].shape[2]
    for member in range(len(sums)):
        for cell in range(first, last):
            terms[0], count = values[member, cell], 1
            for mode in range(
                len(tables) - 1
            ):  # the Kronecker product grows in place, from its end
                row = tables[mode][member, indices[mode][cell]]
                for k in range(count - 1, -1, -1):
                    term = terms[k]
                    for column in range(len(row)):
                        terms[k * len(row) + column] = term * row[column]
                count *= len(row)
            row, out = tables[-1][member, indices[-1][cell]], sums[member, index[cell]]
            for k in range(count):
                term = terms[k]
                for column in range(inner):
                    out[np.uint64(k * inner + column)] += term * row[column]


@compiled_loop
def _fill_values(values: Array, tables: Arrays, indices: Arrays, first: int, last: int) -> None:
    for member in range(len(values)):
        for cell in range(first, last):
            total = values.dtype.type(0)
            for column in range(tables[0].shape[2]):
                term = values.dtype.type(1)
                for mode in range(len(tables)):
                    term *= tables[mode][member, np.uint32(indices[mode][cell]), column]
                total += term
            values[member, cell] = total
