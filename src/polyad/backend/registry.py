"""Which backends exist, which one an array belongs to, and where host data goes."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from polyad.backend.record import Array, Backend, Device

# Each name is a library's import name, an extra, and a module of `polyad_backends`.
_BUILT_IN = ("numpy", "torch", "jax", "cupy")

_by_name: dict[str, Backend] = {}
_by_type: dict[type, Backend | None] = {}


class Placement(NamedTuple):
    """A backend and one of its devices (None for its default)."""

    backend: Backend
    device: Device

    @classmethod
    def named(cls, name: str, device: Device = None) -> "Placement":
        """The placement that a user asked for, once it is known to exist."""
        backend = _load(name)
        return cls(backend, backend.find_device(device))

    @classmethod
    def of(cls, x: Array) -> "Placement":
        """Where `x` lives. A traced array has no device."""
        backend = backend_of(x)
        return cls(backend, backend.device_of(x))


_default: Placement | None = None
_scoped: ContextVar[Placement | None] = ContextVar("polyad_backend", default=None)


def register_backend(backend: Backend) -> None:
    """Add an array library, or replace the backend that has the same name.

    Any array API library works unregistered, on the portable kernels. Register one to name it
    in `set_backend`, or to give it kernels of its own.
    """
    if not isinstance(backend, Backend):
        raise TypeError(f"register_backend takes a polyad.Backend, not {type(backend).__name__}.")
    _by_name.pop(backend.name, None)
    _by_name[backend.name] = backend
    _by_type.clear()


def available_backends() -> list[str]:
    """The names of the backends whose library is installed. No library is imported."""
    installed = [name for name in _BUILT_IN if importlib.util.find_spec(name)]
    return list(dict.fromkeys([*installed, *_by_name]))


def set_backend(name: str, device: Device = None) -> None:
    """Send host data (NumPy arrays, lists) to this backend from now on, in every thread.

    Arrays of other libraries stay on their own backend and device.

    Parameters
    ----------
    name
        ``"numpy"``, ``"torch"``, ``"jax"``, ``"cupy"`` or a registered name.
    device
        Such as ``"cpu"``, ``"cuda"`` or ``"cuda:1"``. The default is the library's own.
    """
    global _default
    _default = Placement.named(name, device)


@contextmanager
def use_backend(name: str, device: Device = None) -> Iterator[None]:
    """Like `set_backend`, for one ``with`` block of one thread or asyncio task."""
    token = _scoped.set(Placement.named(name, device))
    try:
        yield
    finally:
        _scoped.reset(token)


def get_backend() -> str:
    """The name of the backend that host data goes to."""
    return current_placement().backend.name


def current_placement() -> Placement:
    """Where host data goes."""
    return _scoped.get() or _default or Placement.named("numpy")


def backend_of(x: Array) -> Backend:
    """The backend that `x` belongs to."""
    backend = _by_type.get(type(x)) or _owner(x)
    if backend is None:
        raise TypeError(f"{type(x).__name__} is not an array.")
    return backend


def namespace(x: Array) -> Any:
    """The array API namespace of `x`."""
    return (_by_type.get(type(x)) or backend_of(x)).xp


def is_split(x: Array, if_unknown: bool = True) -> bool:
    """Whether `x` is split over several devices, which may be unknown while it is traced."""
    mesh = backend_of(x).mesh
    return mesh is not None and mesh.is_split(x, if_unknown)


def is_array(x: object) -> bool:
    """Whether `x` is an array of some backend."""
    return _owner(x) is not None


def _owner(x: object) -> Backend | None:
    try:
        return _by_type[type(x)]
    except KeyError:
        backend = _by_type[type(x)] = _find_owner(x)
        return backend


def _find_owner(x: object) -> Backend | None:
    # An array's library is already imported, so looking for its owner imports no other.
    for name in _BUILT_IN:
        if sys.modules.get(name) and name not in _by_name:
            import array_api_compat

            if getattr(array_api_compat, f"is_{name}_array")(x):
                _load(name)
    latest_first = reversed(list(_by_name.values()))
    if owner := next((b for b in latest_first if isinstance(x, b.array_type)), None):
        return owner
    if hasattr(x, "__array_namespace__"):
        xp = x.__array_namespace__()
        return Backend(xp.__name__, xp, type(x))
    return None


def _load(name: str) -> Backend:
    if not isinstance(name, str) or name not in (*_BUILT_IN, *_by_name):
        known = ", ".join(map(repr, dict.fromkeys([*_BUILT_IN, *_by_name])))
        advice = f"Choose from {known}, or add one with register_backend."
        raise ValueError(f"Unknown backend {name!r}. {advice}")
    if name not in _by_name:
        if importlib.util.find_spec(name) is None:
            raise ImportError(
                f"The {name} backend needs the {name} package, which is not installed. "
                f"Install it with: pip install 'polyad[{name}]'"
            )
        _by_name[name] = importlib.import_module(f"polyad_backends.{name}").BACKEND
    return _by_name[name]
