"""Decompose X-ray tongue shapes (Ladefoged et al. 1971): 5 speakers × 10 vowels × 13 positions.

Usage: python tongue.py [backend [device]]
"""

import sys
from pathlib import Path

import numpy as np

import polyad

polyad.set_backend(*sys.argv[1:] or ["numpy"])

table = np.loadtxt(Path(__file__).with_name("tongue.csv"), delimiter=",", skiprows=1)
x = table[:, -1].reshape(5, 10, 13)

models = {
    "CP, rank 3": polyad.cp(x, 3),
    "CP, rank 5": polyad.cp(x, 5),
    "Tucker, ranks (5, 9, 5)": polyad.tucker(x, (5, 9, 5)),
    "Tucker, error at most 2%": polyad.tucker(x, max_error=0.02),
}
print(f"Tongue shapes {x.shape} on {polyad.get_backend()}")
for name, model in models.items():
    error, status = model.info.relative_error, model.info.status
    print(f"{name:26} error {error:7.3%}  {model.n_parameters:4} parameters  {status}")
