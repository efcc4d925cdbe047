"""PyTorch, on the CPU or a device."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch import Tensor

from polyad.backend import HOST_CELLS, Array, Backend
from polyad.kernels.arrays import precision, total
from polyad.kernels.norm import split_into_runs
from polyad_backends.switches import SharedContext
from polyad_backends.torch_autodiff import AUTODIFF


def _squared_norm(x: Tensor) -> Array:
    # `vecdot` would allocate a product as large as the tensor.
    norms = (torch.linalg.vector_norm(runs, dim=-1) for runs in split_into_runs(x))
    return total(runs.square().sum(-1) for runs in norms)


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return (a.conj() * b).flatten(1).sum(1).real


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    # The operator takes several more calls, to broadcast.
    return torch.bmm(a, b) if a.ndim == b.ndim == 3 and len(a) == len(b) else a @ b


def _solve_square(matrix: Tensor, rhs: Tensor) -> Array:
    # The `_ex` forms do not wait for the device to report on singularity.
    if rhs.shape[-1] > 2 * rhs.shape[-2]:
        return torch.linalg.inv_ex(matrix)[0] @ rhs
    return torch.linalg.solve_ex(matrix, rhs)[0]


def _solve(gram: Tensor, rhs: Tensor) -> Array:
    limits, raised = precision(gram), gram.clone()
    raised.diagonal(dim1=-2, dim2=-1).mul_(1 + limits.ridge).add_(limits.tiny)
    return _solve_square(raised, rhs)


def _svd(matrices: Tensor) -> Array:
    # CUDA's default driver, gesvdj, is less exact on ill-conditioned input.
    driver = "gesvd" if matrices.is_cuda and torch.version.cuda else None
    return torch.linalg.svd(matrices, full_matrices=False, driver=driver)


def _factorisation(function: Callable[[Tensor], Any]) -> Callable[[Tensor], Array]:
    """`function`, by way of the CPU on Apple's GPUs, for which PyTorch may not have it."""

    def run(matrices: Tensor) -> Array:
        parts = function(matrices.cpu() if matrices.is_mps else matrices)
        if isinstance(parts, Tensor):
            return parts.to(matrices.device)
        return tuple(part.to(matrices.device) for part in parts)

    return run


def _eigenvectors(matrices: Tensor) -> Array:
    # Apple's GPUs have no eig, and CUDA's does its work on the CPU.
    return torch.linalg.eig(matrices.cpu())[1].to(matrices.device)


def _memory(x: Tensor) -> int | None:
    if x.is_mps:
        return torch.mps.recommended_max_memory()
    return torch.cuda.get_device_properties(x.device).total_memory if x.is_cuda else None


def _scatter(sums: Tensor, index: Tensor, terms: Tensor) -> Tensor:
    # On the CPU, only the first axis with 64-bit indices takes the vectorised route.
    for own, added in zip(sums, terms, strict=True):
        own.index_add_(0, index.long(), added)
    return sums


def _stored_cells(x: Tensor) -> tuple[list[Array], Array] | None:
    if x.layout == torch.strided:
        return None
    x = x.to_sparse(layout=torch.sparse_coo).coalesce()
    if x.dense_dim():
        raise ValueError("x is sparse in only some modes. Use a COO tensor with no dense modes.")
    return list(x.indices()), x.values()


def _find_device(name: Any) -> torch.device | None:
    if name is None:
        return None
    try:
        return torch.empty(0, device="cuda" if name == "gpu" else name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(
            f"PyTorch cannot use the device {name!r}: {str(error).splitlines()[0]}. "
            "Use device='cpu', or install a build of PyTorch and a driver for that device."
        ) from error


def _from_host(x: np.ndarray, device: torch.device | None) -> Tensor:
    # PyTorch cannot share memory that is read-only or runs backwards.
    shareable = x.flags.writeable and all(stride >= 0 for stride in x.strides)
    return torch.as_tensor(x if shareable else x.copy(), device=device)


@SharedContext
@contextmanager
def _exact_products() -> Iterator[None]:
    """Turn off TF32 and bfloat16 products."""
    switches = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    saved = {s: s.fp32_precision for s in switches if s.fp32_precision not in ("none", "ieee")}
    for switch in saved:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, setting in saved.items():
            switch.fp32_precision = "none"  # enough, if the setting was inherited
            if switch.fp32_precision != setting:
                switch.fp32_precision = setting


@contextmanager
def _precision(x: Tensor) -> Iterator[None]:
    with _exact_products, ExitStack() as stack:
        if torch.amp.is_autocast_available(x.device.type):
            stack.enter_context(torch.autocast(x.device.type, enabled=False))
        yield


def _untraced(function: Any) -> Any:
    # Nothing can be compiling unless Dynamo is loaded, and loading it takes seconds.
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function  # type: ignore[no-untyped-call]


def _to_host(x: Tensor) -> np.ndarray:
    return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)


BACKEND = Backend(
    name="torch",
    xp=xp,
    array_type=Tensor,
    kernels={
        "at_least": torch.clamp_min,
        "eig": _eigenvectors,
        "eigh": _factorisation(torch.linalg.eigh),
        "inner": _inner,
        "lu": _solve_square,
        "matmul": _matmul,
        "norm": _squared_norm,
        "qr": _factorisation(torch.linalg.qr),
        "scatter": _scatter,
        "sign": torch.sign,
        "stretched": torch.lerp,
        "solve": _solve,
        "svd": _factorisation(_svd),
        "svdvals": _factorisation(torch.linalg.svdvals),
    },
    find_device=_find_device,
    from_host=_from_host,
    to_host=_to_host,
    on_host=lambda x: x.is_cpu,
    strides=Tensor.stride,
    contiguous=lambda x: x.resolve_conj().contiguous(),
    stored_cells=_stored_cells,
    precision=_precision,
    autodiff=AUTODIFF,
    untraced=_untraced,
    host_cells=HOST_CELLS,
    memory=_memory,
)
