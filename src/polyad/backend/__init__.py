"""Array libraries: what polyad knows of each, and how a call finds the right one."""

from polyad.backend.autodiff import attached, detached, is_recorded, vjp
from polyad.backend.control import (
    branch,
    compiled,
    first_array,
    is_traced,
    kernel,
    map_arrays,
    read,
    repeat,
    untraced,
)
from polyad.backend.record import Array, Autodiff, Backend, Compiler, Device, DType
from polyad.backend.registry import (
    Placement,
    available_backends,
    backend_of,
    current_placement,
    get_backend,
    is_array,
    namespace,
    register_backend,
    set_backend,
    use_backend,
)

__all__ = [
    "Array",
    "Autodiff",
    "Backend",
    "Compiler",
    "DType",
    "Device",
    "Placement",
    "attached",
    "available_backends",
    "backend_of",
    "branch",
    "compiled",
    "current_placement",
    "detached",
    "first_array",
    "get_backend",
    "is_array",
    "is_recorded",
    "is_traced",
    "kernel",
    "map_arrays",
    "namespace",
    "read",
    "register_backend",
    "repeat",
    "set_backend",
    "untraced",
    "use_backend",
    "vjp",
]
