"""Array libraries: what polyad knows of each, and how a call finds the right one."""

from polyad.backend.autodiff import attached, detached, is_recorded, vjp
from polyad.backend.control import (
    branch,
    compiled,
    eagerly,
    first_array,
    is_traced,
    kernel,
    known,
    map_arrays,
    read,
    repeat,
    untraced,
)
from polyad.backend.costs import GPU, HOST, Costs
from polyad.backend.moving import belongs_on_host, by_the_host, costs_of, hosted, may_leave, sent
from polyad.backend.record import (
    HOST_CELLS,
    Along,
    Array,
    ArrayLike,
    Autodiff,
    Backend,
    Compiler,
    Device,
    DType,
    Mesh,
)
from polyad.backend.registry import (
    Placement,
    available_backends,
    backend_of,
    current_placement,
    get_backend,
    is_array,
    is_split,
    namespace,
    register_backend,
    set_backend,
    use_backend,
)
