"""Tensor decomposition on NumPy, PyTorch, JAX and CuPy."""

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
