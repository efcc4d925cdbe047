"""The record that describes one array library."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from polyad.backend.costs import GPU, Costs

Array: TypeAlias = Any
ArrayLike: TypeAlias = Any
"""Whatever users may pass for an array: of any library, labelled, sparse, chunked, or a list."""
Device: TypeAlias = Any
DType: TypeAlias = Any
Along: TypeAlias = Mapping[int, int]
"""For some axes of an array, the axis of a tensor that each runs along."""

KERNELS = frozenset({"by_entry", "gram", "inner", "matmul", "mttkrp", "norm"})
KERNELS |= {
    "at_least",
    "sign",
    "stretched",
    "eig",
    "eigh",
    "isotonic",
    "lu",
    "qr",
    "solve",
    "svd",
    "svdvals",
}
KERNELS |= {
    "cellwise",
    "isotonic",
    "scatter",
    "sparse_mttkrp",
    "sparse_projection",
    "sparse_values",
}
HOST_CELLS = 2**17  # up to which launches cost a GPU more than the whole fit costs the host


@dataclass(frozen=True)
class Compiler:
    """How a tracing library compiles pure functions and their control flow.

    The first three must trace the arrays within nested tuples, and pass all else along as it is.
    ``rarely(condition, rare, usual, adapted)`` is `cond` for a rare alternative that is right in
    either case, and that ``adapted(result, shapes)`` gives the usual one's shapes.
    """

    jit: Callable[[Callable[..., Any]], Callable[..., Any]]
    cond: Callable[[Array, Callable[[], Any], Callable[[], Any]], Any]
    while_loop: Callable[[Callable[[Any], Array], Callable[[Any], Any], Any], Any]
    is_traced: Callable[[Array], bool]
    eagerly: Callable[[], AbstractContextManager[object]] = nullcontext
    rarely: Callable[..., Any] = lambda condition, rare, usual, adapted: rare()


@dataclass(frozen=True)
class Autodiff:
    """How a library takes gradients. See `polyad.backend.autodiff` for each function.

    For complex arrays a cotangent is a direction of steepest ascent, as in PyTorch.
    """

    is_recorded: Callable[[Array], bool]
    detach: Callable[[Array], Array]
    vjp: Callable[[Callable[[Any], Any], Any], Callable[[Any], Any]]
    attach: Callable[[Any, tuple[Array, ...], Callable[[Any, Any], Any], Any], Any]


@dataclass(frozen=True)
class Mesh:
    """How a library works on an array that is split over several devices.

    Attributes
    ----------
    is_split
        Whether an array is. The second argument is the answer where tracing hides that.
    replicated
        An array, whole on each of its devices.
    alike
        An array of this library or of NumPy, broadcast to the shape of another and split as it is.
    by_shard
        ``by_shard(function, arrays, along, kept)`` cuts each array `along` the axes of the first,
        and calls `function` on each device's parts. The results are joined along the axes that
        are `kept`, and summed over the others. Every device gets a copy, unless all are kept.
    """

    is_split: Callable[[Array, bool], bool]
    replicated: Callable[[Array], Array]
    alike: Callable[[Array, Array], Array]
    by_shard: Callable[[Callable[..., Array], Sequence[Array], Sequence[Along], Along], Array]


@dataclass(frozen=True, eq=False)
class Backend:
    """An array library. Only the first three fields are needed; the rest make it fast or safe.

    Attributes
    ----------
    name
        What `set_backend` calls it.
    xp
        Its array API namespace.
    array_type
        The class of its arrays.
    kernels
        Replacements for the portable kernels in `polyad.kernels`, by name. The products are
        ``"by_entry"``, ``"gram"``, ``"inner"``, ``"matmul"``, ``"mttkrp"`` and ``"norm"``; the
        factorisations ``"eig"``, ``"eigh"``, ``"lu"``, ``"qr"``, ``"solve"``, ``"svd"`` and
        ``"svdvals"``; the elementwise ones ``"at_least"``, ``"sign"`` and ``"stretched"``;
        ``"cellwise"`` for losses;
        ``"isotonic"`` for unimodality; and those for sparse data ``"scatter"``,
        ``"sparse_mttkrp"``, ``"sparse_projection"`` and ``"sparse_values"``.
    find_device
        Turns a device's name (None for the default) into the device, or says what is wrong.
    device_of
        Where small arrays go that are used with the given one.
    from_host, to_host
        Move a NumPy array to a device, and back. The default `from_host` is ``xp.asarray``.
    on_host
        Whether an array's values can be read without waiting for a device.
    strides, contiguous
        An array's strides, and its C-ordered form (a copy only if needed).
    view
        A contiguous array in another shape, without a copy, for use in compiled functions.
        The default is ``xp.reshape``.
    stored_cells
        The distinct cells of a sparse array, as an index for each mode and the values. None for
        a dense array.
    sparse_context
        A context in which to fit sparse data that has the given values.
    precision
        A context in which arrays like the given one are computed at their full precision.
        The default only quiets NumPy's floating-point warnings, as solvers check for themselves.
    autodiff
        Present if the library takes gradients.
    untraced
        Shields a whole fit from a compiler that would try to trace its host-side decisions.
    compiler
        Present if steps must be compiled to be fast. Array shapes then never depend on values.
    fast_batched_product
        Whether ``matrix @ stack`` reads the stack in place.
    costs
        What work on an array costs, if it is not `on_host`. The default is a large GPU's.
    host_cells
        The size up to which a tensor is copied to NumPy and fitted there. Unless it is 0, NumPy
        also takes the searches on compressed data, and any array that is `on_host`.
    memory
        The bytes that an array's device has, or None to go by the host's.
    mesh
        Present if an array can be split over several devices.
    """

    name: str
    xp: Any
    array_type: type | tuple[type, ...]
    kernels: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    find_device: Callable[[Any], Device] = lambda device: device
    device_of: Callable[[Array], Device] = lambda x: getattr(x, "device", None)
    from_host: Callable[[np.ndarray, Device], Array] | None = None
    to_host: Callable[[Array], np.ndarray] = lambda x: np.from_dlpack(x, device="cpu")
    on_host: Callable[[Array], bool] = lambda x: False
    strides: Callable[[Array], Sequence[int]] = lambda x: range(x.ndim, 0, -1)
    contiguous: Callable[[Array], Array] = lambda x: x
    view: Callable[[Array, tuple[int, ...]], Array] | None = None
    stored_cells: Callable[[Array], tuple[list[Array], Array] | None] = lambda x: None
    sparse_context: Callable[[Array], AbstractContextManager[Any]] = lambda x: nullcontext()
    precision: Callable[[Array], AbstractContextManager[Any]] = lambda x: np.errstate(all="ignore")
    autodiff: Autodiff | None = None
    untraced: Callable[[Any], Any] = lambda function: function
    compiler: Compiler | None = None
    fast_batched_product: bool = True
    costs: Callable[[Array], Costs] = lambda x: GPU
    host_cells: int = 0
    memory: Callable[[Array], int | None] = lambda x: None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        if unknown := set(self.kernels) - KERNELS:
            raise ValueError(f"No kernel is named {min(unknown)!r}. Use {sorted(KERNELS)}.")

    def place(self, x: np.ndarray, device: Device) -> Array:
        """The NumPy array `x` as an array of this library, on `device`."""
        if self.from_host is None:
            return self.xp.asarray(x, device=device)
        return self.from_host(x, device)
