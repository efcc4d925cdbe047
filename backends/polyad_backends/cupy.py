"""CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.cupy as xp
import cupy
import numpy as np

from polyad.backend import HOST_CELLS, Array, Backend
from polyad.kernels.arrays import total
from polyad.kernels.norm import split_into_runs
from polyad.kernels.products import blocks
from polyad_backends.switches import SharedContext


def _squared_norm(x: Array) -> Array:
    # `norm` along an axis is one fused reduction; `vecdot` would copy the tensor to conjugate it.
    return total((cupy.linalg.norm(runs, axis=-1) ** 2).sum(axis=1) for runs in split_into_runs(x))


def _inner(a: Array, b: Array) -> Array:
    return (a.conj() * b).reshape(len(a), -1).sum(axis=1).real


def _matmul(a: Array, b: Array) -> Array:
    # Stacked operands are copied, unless they are in C order. A matrix is read as it lies.
    if not a.ndim == b.ndim == 3:
        return a @ b
    if len(a) == 1 == len(b):
        return (a[0] @ b[0])[None]
    if a.shape == b.mT.shape and len(parts := blocks(len(a), a.size, a)) > 1:  # both are large
        return cupy.concatenate([_matmul(a[part], b[part]) for part in parts])
    larger = a if a.size > b.size else b
    return a @ b if larger.flags.c_contiguous else (b.mT @ a.mT).mT


def _eigenvectors(matrices: Array) -> Array:
    # cuSOLVER has a general eigensolver only in recent versions, and these matrices are tiny.
    return cupy.asarray(np.linalg.eig(matrices.get())[1].astype(np.result_type(matrices.dtype, 1j)))


def _scatter(sums: Array, index: Array, terms: Array) -> Array:
    # `add.at` takes no complex numbers, so they go in as pairs of real ones.
    real = sums.real.dtype
    cupy.add.at(sums.view(real), (slice(None), index), cupy.ascontiguousarray(terms).view(real))
    return sums


def _find_device(name: Any) -> Any:
    if isinstance(name, cupy.cuda.Device):
        return name
    kind, _, index = ("cuda", "", str(name)) if isinstance(name, int) else name.partition(":")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError:
        count = 0
    if kind not in ("cuda", "gpu") or int(index or 0) >= count:
        raise ValueError(
            f"CuPy cannot use the device {name!r}: it runs on CUDA devices, and finds {count}. "
            "Check the driver with nvidia-smi, or use the 'numpy' backend."
        )
    return cupy.cuda.Device(int(index or 0))


def _from_host(x: np.ndarray, device: Any) -> Array:
    with device or cupy.cuda.Device():
        return cupy.asarray(x)


@SharedContext
@contextmanager
def _exact_products() -> Iterator[None]:
    """Turn off the TF32 products that ``CUPY_TF32=1`` asks for. CuPy has no public switch."""
    saved = cupy._core.get_compute_type(np.float32)
    cupy._core.set_compute_type(np.float32, cupy._core._routines_linalg.COMPUTE_TYPE_DEFAULT)
    try:
        yield
    finally:
        cupy._core.set_compute_type(np.float32, saved)


@contextmanager
def _precision(x: Array) -> Iterator[None]:
    # CuPy computes on the current device, not on its arguments' own.
    with cupy.cuda.Device(x.device.id), _exact_products:
        yield


BACKEND = Backend(
    name="cupy",
    xp=xp,
    array_type=cupy.ndarray,
    kernels={
        "eig": _eigenvectors,
        "inner": _inner,
        "matmul": _matmul,
        "norm": _squared_norm,
        "scatter": _scatter,
    },
    find_device=lambda name: _find_device("cuda" if name is None else name),
    from_host=_from_host,
    to_host=cupy.asnumpy,
    strides=lambda x: x.strides,
    contiguous=cupy.ascontiguousarray,
    precision=_precision,
    fast_batched_product=False,
    host_cells=HOST_CELLS,
    memory=lambda x: x.device.mem_info[1],
)
