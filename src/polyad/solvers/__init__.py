"""Algorithms: pure steps, and the one loop that runs them."""
