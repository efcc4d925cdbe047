"""Kinds of data. Each answers the few questions that a solver asks of a tensor."""

from polyad.data.compressed import Compressed
from polyad.data.dense import Dense
from polyad.data.weighted import Weighted

__all__ = ["Compressed", "Data", "Dense", "Observed", "Weighted"]

Observed = Dense | Weighted
"""A tensor as the user gave it."""
Data = Observed | Compressed
