"""CP (PARAFAC): a sum of rank-one components."""
