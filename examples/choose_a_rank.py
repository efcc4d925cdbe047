"""Five worked studies, each ending in a picture.

Usage: python choose_a_rank.py [folder for the pictures]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import polyad
from polyad import diagnostics, plot

rng = np.random.default_rng(0)


def bump(grid, centre, width):
    return np.exp(-(((grid - centre) / width) ** 2))


def tongue():
    """X-ray tongue shapes (Ladefoged et al. 1971), centred across vowels."""
    x = polyad.read(Path(__file__).with_name("tongue.csv"))
    centred, _ = polyad.preprocess(x, center="vowel")
    study, tucker = polyad.select_rank(centred), polyad.select_tucker_ranks(x, max_error=0.05)
    print(study, polyad.compare(x, polyad.cp(x, 3), tucker.model).to_string(), sep="\n")
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    plot.scree(study, ax=left)
    plot.pareto(tucker, ax=right)
    return figure


def images():
    """A broad bump, two separate bumps and a sharp one: three slices, but rank 4."""
    grid = np.linspace(-5, 5, 100)

    def spot(x, y, width):
        return np.outer(bump(grid, y, width), bump(grid, x, width))

    clean = np.stack([spot(0, 0, 3), spot(-2, -2, 1) + spot(2, 2, 1), spot(1, -1, 0.6)])
    figure, rows = plt.subplots(3, 4, figsize=(12, 7.5), layout="constrained")
    for row, noise in zip(rows, (0.01, 0.05, 0.2), strict=True):
        x = clean + noise * rng.standard_normal(clean.shape)
        study = polyad.select_rank(x, range(1, 7))
        print(f"noise {noise}: {study.headline}")
        plot.scree(study, ax=row[0])
        plot.slices(study.model, x, 1, ax=row[1:])
        row[0].get_legend().set_visible(False)
        row[0].set_title(f"noise {noise}")
    return figure


def wave():
    """Two standing waves."""
    axes = {"y": np.linspace(-6, 6, 121), "x": np.linspace(-5, 5, 101), "t": np.arange(315) / 10}
    y, x, t = (xr.DataArray(values, [(name, values)]) for name, values in axes.items())
    field = np.exp(-(y**2) / 2 - x**2) * np.cos(2 * t)
    field += np.exp(-(y**2) / 5) * np.tanh(x) / np.cosh(x) * np.sin(t)
    study = polyad.select_rank(field, range(1, 4))
    print(study)
    return plot.components(study.model)


def fluorescence():
    """Simulated mixtures of three fluorophores, with scatter removed and one contaminated."""
    emission, excitation = np.arange(280, 480, 4.0), np.arange(230, 330, 5.0)
    peaks = [(305, 255), (350, 280), (400, 295), (440, 250)]
    spectra = [np.outer(bump(emission, em, 30), bump(excitation, ex, 18)) for em, ex in peaks]
    amounts = np.c_[rng.random((24, 3)), 0.3 * (np.arange(24) == 7)]
    values = np.tensordot(amounts, spectra, 1) + 0.02 * rng.standard_normal((24, 50, 20))
    axes = [("sample", np.arange(24)), ("emission", emission), ("excitation", excitation)]
    x = xr.DataArray(values, axes)
    x = x.where(x.emission > x.excitation + 10)

    first = polyad.cp(x, 3, constraints="nonnegative")
    kept = x.drop_sel(sample=diagnostics.outliers(first, x).query("high_residual").index)
    study = polyad.select_rank(kept, constraints="nonnegative", split_half=True)
    print(study)
    figure = plt.figure(figsize=(11, 6.5), layout="constrained")
    top, bottom = figure.subfigures(2)
    left, right = top.subplots(1, 2)
    plot.outliers(first, x, ax=left)
    plot.scree(study, ax=right)
    plot.components(study.model, bands=diagnostics.jackknife(study.model, kept), ax=bottom)
    return figure


def evidence():
    """Three fluorophores, under noise that is smooth along the emission."""
    emission, excitation = np.arange(280, 480, 4.0), np.arange(230, 330, 5.0)
    peaks = [(305, 255), (350, 280), (400, 295)]
    spectra = [np.outer(bump(emission, em, 30), bump(excitation, ex, 18)) for em, ex in peaks]
    noise = bump(emission[:, None], emission, 20) @ rng.standard_normal((24, 50, 20))
    x = np.tensordot(rng.random((24, 3)), spectra, 1) + 0.01 * noise
    study = polyad.select_rank(x, range(1, 7))
    print(study)
    return plot.evidence(study)


for example in tongue, images, wave, fluorescence, evidence:
    print(f"\n{example.__name__}: {example.__doc__}")
    example().savefig(Path(*sys.argv[1:], f"{example.__name__}.png"), dpi=80)
