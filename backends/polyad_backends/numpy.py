"""NumPy. On small arrays its calls cost more than their arithmetic, so these make fewer."""

import functools
from typing import Any

import numpy as np

from polyad.backend import Array, Backend
from polyad.kernels.mttkrp import contract
from polyad.kernels.solve import regularised

_identity = functools.lru_cache(maxsize=8)(np.eye)


def _solve(gram: Array, rhs: Array) -> Array:
    rank = gram.shape[-1]
    gram = regularised(gram, _identity(rank, dtype=gram.dtype))
    # LAPACK's triangular solves are much slower than a product once there are many columns.
    return np.linalg.inv(gram) @ rhs if rhs.shape[-1] > 2 * rank else np.linalg.solve(gram, rhs)


def _inner(a: Array, b: Array) -> Array:
    return np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1)).real


def _contract(view: Array, rows: Array) -> Array:
    _, before, within, after = view.shape
    if after == 1 and within > before:  # OpenBLAS is faster with the tensor on the left
        return (view[..., 0] @ rows.mT).mT[..., None]
    return contract.__wrapped__(view, rows)  # type: ignore[attr-defined]


def _find_device(device: Any) -> str:
    if device is not None and str(device) != "cpu":
        raise ValueError(
            f"NumPy has no device {device!r}: it runs on 'cpu' only. "
            "For a GPU, use the 'torch', 'jax' or 'cupy' backend."
        )
    return "cpu"


BACKEND = Backend(
    name="numpy",
    xp=np,
    array_type=(np.ndarray, np.generic),
    kernels={"inner": _inner, "mttkrp": _contract, "solve": _solve},
    find_device=_find_device,
    from_host=lambda x, device: x,
    to_host=np.asarray,
    on_host=lambda x: True,
    strides=lambda x: x.strides,
    contiguous=lambda x: np.require(x, requirements="CA"),
    precision=lambda x: np.errstate(all="ignore"),
)
