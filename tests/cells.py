"""The parity matrix: array library × device × dtype."""

import dataclasses
import functools
import importlib.util
from dataclasses import dataclass

import numpy as np

from polyad.backend import HOST_CELLS, Placement, backend_of, registry

PLACES = [
    ("numpy", "cpu"),
    ("torch", "cpu"),
    ("jax", "cpu"),
    ("torch", "host"),
    ("jax", "host"),
    ("strict", "device1"),
    ("strict", "no_float64"),
    ("torch", "cuda"),
    ("jax", "cuda"),
    ("cupy", "cuda"),
]
DTYPES = ["float64", "float32", "complex128", "complex64"]


@dataclass(frozen=True)
class Cell:
    library: str
    device: str
    dtype: str

    def __str__(self):
        return f"{self.library}-{self.device}-{self.dtype}"

    @property
    def single(self):
        return self.dtype in ("float32", "complex64")

    @property
    def is_complex(self):
        return self.dtype.startswith("complex")

    @property
    def exact(self):
        """The relative error that an exact fit must reach."""
        return 1e-5 if self.single else 1e-10

    @property
    def placement(self):
        return Placement.named(self.library, "cpu" if self.device == "host" else self.device)

    @property
    def host_cells(self):
        """How much NumPy may take over. Only a "host" cell lets it have a whole small tensor."""
        return {"host": HOST_CELLS, "cuda": 1}.get(self.device, 0)

    @property
    def why_not(self):
        if self.device == "no_float64" and not self.single:
            return "the device has no double precision"
        return _why_not(self.library, self.device)

    def array(self, values, dtype=None):
        """`values` in this cell. NumPy's are read-only, so that a write to an input fails."""
        values = np.array(values, dtype=dtype or self.dtype)
        if self.library == "strict":
            import array_api_strict as xp

            return xp.asarray(values, device=xp.Device(self.device))
        values.flags.writeable = self.library != "numpy"
        backend, device = self.placement
        return backend.place(values, device)

    def random(self, rng, *shape):
        values = rng.standard_normal(shape)
        return values + 1j * rng.standard_normal(shape) if self.is_complex else values

    def holds(self, array):
        """Whether `array` has this cell's library, device and dtype."""
        sample = self.array([0])
        return (type(array), array.device, array.dtype) == (
            type(sample),
            sample.device,
            sample.dtype,
        )


@functools.cache
def _why_not(library, device):
    if library == "strict":
        return None if importlib.util.find_spec("array_api_strict") else "not installed"
    try:
        Cell(library, device, "float64").placement  # noqa: B018
    except ImportError:
        return f"{library} is not installed"
    except ValueError:
        return f"{library} finds no {device} device"
    return None


def host(array):
    """Any array in NumPy, in double precision."""
    values = backend_of(array).to_host(array)
    return values.astype(np.result_type(values.dtype, np.float64))


def use_variant(monkeypatch, backend, **changes):
    """Register a changed backend for the rest of a test."""
    variant = dataclasses.replace(backend, **changes)
    monkeypatch.setattr(registry, "_by_name", registry._by_name | {backend.name: variant})
    monkeypatch.setattr(registry, "_by_type", {})
