"""Plots draw what they say, and the report is one safe page."""

import io
import os
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from matplotlib.figure import Figure

import polyad
from polyad import plot
from tests.oracles import low_rank, noisy, with_holes

HOSTILE = r"<script>$\frac$</script>"
COORDINATES = {
    HOSTILE: [HOSTILE, *"bcdefgh"],
    "emission": [330.0, 300, 310, 320, 340, 350, 400],
    "day": pd.date_range("2020-01-01", periods=6),
}
X = xr.DataArray(with_holes(noisy(low_rank()), 0.1), COORDINATES, list(COORDINATES))
STUDY, TUCKER = polyad.select_rank(X, range(1, 5)), polyad.select_tucker_ranks(X, 0.2, max_ranks=4)
MODEL = STUDY.models[3]
ARGUMENTS = {
    "comparison": [STUDY.models],
    "shares": [polyad.coupled([X, X[:, 0].drop_vars("emission").rename(day="week")], 1)],
    "profiles": [polyad.parafac2(X, 1)],
    **dict.fromkeys(["components", "component_maps", "convergence", "scatter"], (MODEL,)),
    **dict.fromkeys(["evidence", "scree", "starts"], (STUDY,)),
    **dict.fromkeys(["pareto", "error_map"], (TUCKER,)),
}


@pytest.fixture(autouse=True)
def closed():
    plt.close("all")
    yield
    plt.close("all")


@pytest.mark.parametrize("name", plot.__all__)
def test_every_plot_draws_on_the_axes_given(name):
    figure = Figure()
    axes = figure.subplots(4, 3).ravel()
    assert getattr(plot, name)(*ARGUMENTS.get(name, (MODEL, X)), ax=axes) is figure
    figure.savefig(io.BytesIO(), dpi=20)
    assert axes[0].has_data()
    assert np.isfinite(axes[0].viewLim.get_points()).all()
    assert not plt.get_fignums()


def test_numbers_get_lines_and_categories_get_bars():
    bands = polyad.diagnostics.jackknife(MODEL, X, "day")
    samples, emission, _ = plot.components(MODEL, bands=bands).axes
    heights = [bar.get_height() for bar in samples.patches]
    np.testing.assert_allclose(heights, MODEL.factors[0].T.ravel())
    xs, ys = emission.lines[1].get_data()
    assert list(xs) == sorted(COORDINATES["emission"])
    assert ys[3] == MODEL.factors[1][0, 0]
    assert len(samples.collections) == len(emission.collections) == 3


def test_a_wild_core_consistency_leaves_the_scree_readable():
    study = polyad.select_rank(X, range(1, 5))
    study.table.loc[4, "core_consistency"] = -1e15
    assert plot.scree(study).axes[1].get_ylim() == (-5, 105)


def test_bare_complex_and_resident_models():
    x = torch.as_tensor(low_rank() * (1 + 1j))
    weights, factors = polyad.cp(x, 3)
    for draw in plot.slices, plot.qq, plot.core_elements, plot.outliers:
        assert draw((weights, factors), x).axes[0].has_data()
    with pytest.raises(ValueError, match="3 panels, but ax has 1"):
        plot.components((weights, factors), ax=Figure().subplots())


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return polyad.report(STUDY, X, tmp_path_factory.mktemp("report") / "r.html", title=HOSTILE)


def test_the_report_is_self_contained_and_escaped(page):
    text = page.read_text(encoding="utf-8")
    assert "<script" not in text
    assert "&lt;script&gt;" in text
    assert {source[:22] for source in re.findall('src="(.*?)"', text)} == {"data:image/png;base64,"}
    assert text.index(f"<h1>{STUDY.headline}") < text.index("<img")


def test_the_report_in_a_browser(page, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = [
        *(f"--disable-{name}" for name in quiet),
        "--no-first-run",
        f"--user-data-dir={tmp_path}",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, "--headless", *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert dom.count("<figure") == 10
    assert "<script" not in dom


def test_a_study_of_noise_has_plots_and_a_report(tmp_path, rng):
    x = rng.standard_normal((12, 11, 10))
    study = polyad.select_rank(x, range(1, 4))
    for draw in plot.scree, plot.evidence:
        assert draw(study).axes[0].get_xlim()[0] < study.rank == 0
    page = polyad.report(study, x, tmp_path / "r.html").read_text("utf-8")
    assert "<h1>No component stands out" in page
    assert "Outliers" not in page


@pytest.mark.parametrize("loss", ["poisson", "bernoulli"])
def test_the_qq_plot_of_a_right_loss_follows_the_line(loss, rng, tmp_path):
    rates = np.einsum("i,j,k->ijk", *(rng.random(n) for n in (30, 25, 20)))
    x = rng.poisson(4 * rates) if loss == "poisson" else rng.logistic(4 * rates) > 0
    model = polyad.cp(x, 1, loss=loss)
    normal, found = plot.qq(model, x).axes[0].lines[-1].get_data()
    assert np.abs(found - normal)[np.abs(normal) < 2.5].max() < 0.1
    assert "Outliers" in polyad.report(model, x, tmp_path / "r.html").read_text("utf-8")


def test_reports_of_other_subjects(tmp_path):
    path = tmp_path / "r.html"
    assert f"Use ranks {TUCKER.ranks}" in polyad.report(TUCKER, None, path).read_text("utf-8")
    with pytest.raises(ValueError, match="x has shape"):
        polyad.report(tuple(MODEL), X.values[:2], path)
    assert "Use ranks" in path.read_text("utf-8")
    assert list(tmp_path.iterdir()) == [path]


def test_notebook_summaries_are_escaped():
    for subject in MODEL, STUDY, TUCKER:
        assert "<table" in subject._repr_html_()
        assert "<script" not in subject._repr_html_()
