"""Gradients of a fit with respect to its data, from the solution alone."""
