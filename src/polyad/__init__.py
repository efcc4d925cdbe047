"""Tensor decomposition on NumPy, PyTorch, JAX and CuPy."""

import importlib
from types import ModuleType

from polyad import algebra
from polyad.api.cp import cp
from polyad.api.preprocess import Preprocessing, preprocess
from polyad.api.rescal import rescal
from polyad.api.tucker import hosvd, tucker
from polyad.backend import (
    Backend,
    available_backends,
    get_backend,
    register_backend,
    set_backend,
    use_backend,
)
from polyad.inputs.constraints import L1, Ridge, Smooth
from polyad.models.cp import CP
from polyad.models.info import ConvergenceWarning, Info
from polyad.models.rescal import RESCAL
from polyad.models.tucker import Tucker


def __getattr__(name: str) -> ModuleType:
    if name == "nn":  # it imports PyTorch
        return importlib.import_module("polyad.nn")
    raise AttributeError(f"module 'polyad' has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "CP",
    "L1",
    "RESCAL",
    "Backend",
    "ConvergenceWarning",
    "Info",
    "Preprocessing",
    "Ridge",
    "Smooth",
    "Tucker",
    "algebra",
    "available_backends",
    "cp",
    "get_backend",
    "hosvd",
    "preprocess",
    "register_backend",
    "rescal",
    "set_backend",
    "tucker",
    "use_backend",
]
