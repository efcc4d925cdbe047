"""Kinds of data. Each answers the few questions that a solver asks of a tensor."""
