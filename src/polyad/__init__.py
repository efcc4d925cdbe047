"""Tensor decomposition on NumPy, PyTorch, JAX and CuPy.

Each name is imported when it is first used, so that no program pays for the parts it leaves alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyad import algebra, diagnostics
    from polyad import nn as nn
    from polyad import plot as plot
    from polyad import sklearn as sklearn
    from polyad.api.cp import cp
    from polyad.api.parafac2 import parafac2
    from polyad.api.preprocess import Preprocessing, preprocess
    from polyad.api.rescal import rescal
    from polyad.api.tensor_train import tensor_train
    from polyad.api.tucker import hosvd, tucker
    from polyad.backend import (
        Backend,
        available_backends,
        get_backend,
        register_backend,
        set_backend,
        use_backend,
    )
    from polyad.files.reading import read
    from polyad.inputs.constraints import L1, Ridge, Smooth
    from polyad.models.cp import CP
    from polyad.models.info import ConvergenceWarning, Info
    from polyad.models.loading import load
    from polyad.models.parafac2 import PARAFAC2
    from polyad.models.rescal import RESCAL
    from polyad.models.tensor_train import TensorTrain
    from polyad.models.tucker import Tucker
    from polyad.pages.report import report
    from polyad.selection.comparison import compare
    from polyad.selection.rank import RankStudy, select_rank
    from polyad.selection.tucker_ranks import TuckerStudy, select_tucker_ranks

__version__ = "0.1.0"

_MODULES = ("algebra", "diagnostics", "nn", "plot", "sklearn")
_HOMES = {
    "api.cp": ["cp"],
    "api.parafac2": ["parafac2"],
    "api.preprocess": ["Preprocessing", "preprocess"],
    "api.rescal": ["rescal"],
    "api.tensor_train": ["tensor_train"],
    "api.tucker": ["hosvd", "tucker"],
    "backend": [
        "Backend",
        "available_backends",
        "get_backend",
        "register_backend",
        "set_backend",
        "use_backend",
    ],
    "files.reading": ["read"],
    "inputs.constraints": ["L1", "Ridge", "Smooth"],
    "models.cp": ["CP"],
    "models.info": ["ConvergenceWarning", "Info"],
    "models.loading": ["load"],
    "models.parafac2": ["PARAFAC2"],
    "models.rescal": ["RESCAL"],
    "models.tensor_train": ["TensorTrain"],
    "models.tucker": ["Tucker"],
    "pages.report": ["report"],
    "selection.comparison": ["compare"],
    "selection.rank": ["RankStudy", "select_rank"],
    "selection.tucker_ranks": ["TuckerStudy", "select_tucker_ranks"],
}

__all__ = [
    "CP",
    "L1",
    "PARAFAC2",
    "RESCAL",
    "Backend",
    "ConvergenceWarning",
    "Info",
    "Preprocessing",
    "RankStudy",
    "Ridge",
    "Smooth",
    "TensorTrain",
    "Tucker",
    "TuckerStudy",
    "algebra",
    "available_backends",
    "compare",
    "cp",
    "diagnostics",
    "get_backend",
    "hosvd",
    "load",
    "parafac2",
    "preprocess",
    "read",
    "register_backend",
    "report",
    "rescal",
    "select_rank",
    "select_tucker_ranks",
    "set_backend",
    "tensor_train",
    "tucker",
    "use_backend",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"polyad.{name}")
    for home, names in _HOMES.items():
        if name in names:
            found = globals()[name] = getattr(importlib.import_module(f"polyad.{home}"), name)
            return found
    raise AttributeError(f"module 'polyad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
