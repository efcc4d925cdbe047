"""Array libraries: what polyad knows of each, and how a call finds the right one."""

from polyad.backend.control import (
    branch,
    compiled,
    first_array,
    is_traced,
    kernel,
    map_arrays,
    read,
    repeat,
)
from polyad.backend.record import Array, Backend, Compiler, Device, DType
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
    "Backend",
    "Compiler",
    "DType",
    "Device",
    "Placement",
    "available_backends",
    "backend_of",
    "branch",
    "compiled",
    "current_placement",
    "first_array",
    "get_backend",
    "is_array",
    "is_traced",
    "kernel",
    "map_arrays",
    "namespace",
    "read",
    "register_backend",
    "repeat",
    "set_backend",
    "use_backend",
]
