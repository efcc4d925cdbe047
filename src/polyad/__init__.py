"""Tensor decomposition on NumPy, PyTorch, JAX and CuPy.

Each name is imported when it is first used, so that no program pays for the parts it leaves alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyad import algebra as algebra
    from polyad import diagnostics as diagnostics
    from polyad import nn as nn
    from polyad import plot as plot
    from polyad import sklearn as sklearn
    from polyad.api.coupled import coupled as coupled
    from polyad.api.cp import cp as cp
    from polyad.api.npls import npls as npls
    from polyad.api.parafac2 import parafac2 as parafac2
    from polyad.api.preprocess import Preprocessing as Preprocessing
    from polyad.api.preprocess import preprocess as preprocess
    from polyad.api.rescal import rescal as rescal
    from polyad.api.tensor_train import tensor_train as tensor_train
    from polyad.api.tucker import hosvd as hosvd
    from polyad.api.tucker import tucker as tucker
    from polyad.backend import Backend as Backend
    from polyad.backend import available_backends as available_backends
    from polyad.backend import get_backend as get_backend
    from polyad.backend import register_backend as register_backend
    from polyad.backend import set_backend as set_backend
    from polyad.backend import use_backend as use_backend
    from polyad.constraints.bounds import Bounds as Bounds
    from polyad.constraints.constraint import Constraint as Constraint
    from polyad.constraints.l1 import L1 as L1
    from polyad.constraints.nonnegative import Nonnegative as Nonnegative
    from polyad.constraints.orthogonal import Orthogonal as Orthogonal
    from polyad.constraints.ridge import Ridge as Ridge
    from polyad.constraints.simplex import Simplex as Simplex
    from polyad.constraints.smooth import Smooth as Smooth
    from polyad.constraints.unimodal import Unimodal as Unimodal
    from polyad.files.reading import read as read
    from polyad.losses.bernoulli import Bernoulli as Bernoulli
    from polyad.losses.gamma import Gamma as Gamma
    from polyad.losses.gaussian import Gaussian as Gaussian
    from polyad.losses.huber import Huber as Huber
    from polyad.losses.loss import Loss as Loss
    from polyad.losses.negative_binomial import NegativeBinomial as NegativeBinomial
    from polyad.losses.poisson import Poisson as Poisson
    from polyad.models.coupled import Coupled as Coupled
    from polyad.models.cp import CP as CP
    from polyad.models.info import ConvergenceWarning as ConvergenceWarning
    from polyad.models.info import Info as Info
    from polyad.models.loading import load as load
    from polyad.models.npls import NPLS as NPLS
    from polyad.models.parafac2 import PARAFAC2 as PARAFAC2
    from polyad.models.rescal import RESCAL as RESCAL
    from polyad.models.tensor_train import TensorTrain as TensorTrain
    from polyad.models.tucker import Tucker as Tucker
    from polyad.pages.report import report as report
    from polyad.selection.comparison import compare as compare
    from polyad.selection.rank import RankStudy as RankStudy
    from polyad.selection.rank import select_rank as select_rank
    from polyad.selection.tucker_ranks import TuckerStudy as TuckerStudy
    from polyad.selection.tucker_ranks import select_tucker_ranks as select_tucker_ranks

__version__ = "0.1.0"

_MODULES = ("algebra", "diagnostics", "nn", "plot", "sklearn")
_HOMES = {
    "api.coupled": "coupled",
    "api.cp": "cp",
    "api.npls": "npls",
    "api.parafac2": "parafac2",
    "api.preprocess": "Preprocessing preprocess",
    "api.rescal": "rescal",
    "api.tensor_train": "tensor_train",
    "api.tucker": "hosvd tucker",
    "backend": "Backend available_backends get_backend register_backend set_backend use_backend",
    "constraints.bounds": "Bounds",
    "constraints.constraint": "Constraint",
    "constraints.l1": "L1",
    "constraints.nonnegative": "Nonnegative",
    "constraints.orthogonal": "Orthogonal",
    "constraints.ridge": "Ridge",
    "constraints.simplex": "Simplex",
    "constraints.smooth": "Smooth",
    "constraints.unimodal": "Unimodal",
    "files.reading": "read",
    "losses.bernoulli": "Bernoulli",
    "losses.gamma": "Gamma",
    "losses.gaussian": "Gaussian",
    "losses.huber": "Huber",
    "losses.loss": "Loss",
    "losses.negative_binomial": "NegativeBinomial",
    "losses.poisson": "Poisson",
    "models.coupled": "Coupled",
    "models.cp": "CP",
    "models.info": "ConvergenceWarning Info",
    "models.loading": "load",
    "models.npls": "NPLS",
    "models.parafac2": "PARAFAC2",
    "models.rescal": "RESCAL",
    "models.tensor_train": "TensorTrain",
    "models.tucker": "Tucker",
    "pages.report": "report",
    "selection.comparison": "compare",
    "selection.rank": "RankStudy select_rank",
    "selection.tucker_ranks": "TuckerStudy select_tucker_ranks",
}

__all__ = ["algebra", "diagnostics", *" ".join(_HOMES.values()).split()]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"polyad.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            found = globals()[name] = getattr(importlib.import_module(f"polyad.{home}"), name)
            return found
    raise AttributeError(f"module 'polyad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
