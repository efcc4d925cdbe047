"""Kinds of data. Each answers the few questions that a solver asks of a tensor."""

from polyad.data.chunked import Chunked, InBlocks, WeightedChunks
from polyad.data.complete import Complete
from polyad.data.compressed import Compressed
from polyad.data.dense import Dense, WeightedDense
from polyad.data.sparse import Sparse, WeightedSparse
from polyad.data.weighted import Weighted

__all__ = [
    "Chunked",
    "Complete",
    "Compressed",
    "Data",
    "Dense",
    "InBlocks",
    "InMemory",
    "Sparse",
    "Weighted",
    "WeightedChunks",
    "WeightedDense",
    "WeightedSparse",
]

Data = Complete | Weighted
InMemory = Dense | WeightedDense
"""The kinds that hold every cell in one array."""
