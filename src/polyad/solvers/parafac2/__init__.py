"""PARAFAC2: CP whose second factor turns, without changing shape, from slice to slice."""
