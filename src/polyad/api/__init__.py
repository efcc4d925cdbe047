"""The public fitting functions. Each validates, calls a solver, and wraps its result."""
