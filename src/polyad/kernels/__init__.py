"""Array arithmetic, written once against the array API.

Every array here has a leading batch axis, whose length is 1 where it is shared by the batch.
Factors and bases are held as rows, ``(batch, rank, size)``, so that the components of all
starts stack into one matrix product.
"""
