"""Factorised tensors and layers for PyTorch."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("polyad.nn needs PyTorch. Install it with: pip install 'polyad[torch]'")

from polyad.nn.compression import compress, rebuild
from polyad.nn.factorization import factorize
from polyad.nn.report import LayerReport, Report
from polyad.nn.tensors import CPTensor, TuckerTensor

__all__ = ["CPTensor", "LayerReport", "Report", "TuckerTensor", "compress", "factorize", "rebuild"]
