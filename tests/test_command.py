"""The command line."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polyad
from benchmarks.workloads import TONGUE
from polyad.cli.main import main
from tests.oracles import low_rank, noisy

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(TONGUE, "x.csv")
    np.save("x.npy", noisy(low_rank()))

    def command(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status or not out else json.loads(out) if "--json" in line else out + err

    return command


def test_the_readmes_command(run):
    shutil.copytree(ROOT / "examples", "examples")
    line = re.search(r"bin/polyad (.*)", (ROOT / "README.md").read_text("utf-8"))[1]
    assert "0.1158" in run(line)
    assert polyad.load("model.npz").names == ("speaker", "vowel", "position")
    assert "<h1>CP, rank=3" in Path("report.html").read_text("utf-8")


def test_a_study_of_noise_writes_no_model(run, rng):
    np.save("counts.npy", rng.poisson(3, (12, 11, 10)))
    said = run("select counts.npy --loss poisson --ranks 1-2 --out m.npz --report r.html")
    assert "No component stands out" in said
    assert "Did not write m.npz" in said
    assert (Path("m.npz").exists(), Path("r.html").exists()) == (False, True)
    assert run("select counts.npy --loss poisson --ranks 1-2 --json")["rank"] == 0


def test_fits_as_json(run):
    facts = run("tucker x.csv --ranks 5,9,5 --json --progress --backend torch --device cpu")
    assert (facts["n_parameters"], round(facts["relative_error"], 5)) == (405, 0.04571)
    assert run("tucker x.csv --max-error 0.1 --json")["relative_error"] <= 0.1
    study = run("select x.npy --ranks 1-3,4 --json --export f.xlsx")
    assert (study["rank"], len(study["table"]), study["export"]) == (3, 4, "f.xlsx")
    assert "Use rank 3" in run("select x.npy")
    assert "numpy" in run("backends --json")["backends"]


def test_transform(run):
    run("cp x.csv -r 2 --nonnegative --out m.npz")
    weights, factors = polyad.load("m.npz")
    assert min(factor.min() for factor in factors) >= 0
    pd.read_csv("x.csv").query("speaker == 4").to_csv("new.csv", index=False)
    result = run("transform m.npz new.csv --json --out scores.csv")
    assert result["samples"] == [4]
    np.testing.assert_allclose(result["scores"][0], factors[0][3] * weights, rtol=1e-2)
    np.testing.assert_allclose(
        pd.read_csv("scores.csv").iloc[0, 2:4].astype(float), result["scores"][0]
    )
    run("tucker x.csv --ranks 2,all,3 --out t.npz")
    assert np.shape(run("transform t.npz x.csv --mode vowel --json")["scores"]) == (10, 6)


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(run):
    assert "polyad: warning: The fit stopped at --max-iter 2 " in run("cp x.csv -r 5 --max-iter 2")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("cp x.csv", 2, "--rank"),
        ("cp x.csv -r 0", 1, "rank must be"),
        ("cp nothing.csv -r 1", 1, "no file or folder nothing.csv"),
        ("cp x.csv -r 1 --values depth", 1, "no column 'depth'"),
        ("cp x.csv -r 1 --backend tf", 1, "Unknown backend"),
        ("cp x.csv -r 1 --device cuda", 1, "NumPy has no device"),
        ("cp x.csv -r 1 --export ./x.csv", 1, "would change the input"),
        ("cp x.csv -r 1 --out link", 1, "would change the input"),
        ("cp . -r 1 --export f.csv", 1, "would change the input"),
        ("cp x.csv -r 1 --out a --report a", 1, "same name"),
        ("cp x.csv -r 1 --out no/m.npz", 1, "no folder"),
        ("tucker x.csv", 2, "either --ranks or --max-error"),
        ("select x.csv --ranks 6-1", 2, "like 1-6"),
        ("transform x.csv x.csv", 1, "not a saved polyad model"),
    ],
)
def test_a_failure_is_one_line(run, line, status, message):
    Path("link").symlink_to("x.csv")
    [error] = run(line, status).splitlines()
    assert error.startswith("polyad: error: ")
    assert message in error
    assert Path("x.csv").read_bytes() == TONGUE.read_bytes()


def test_an_input_behind_a_link_is_not_overwritten(tmp_path):
    (tmp_path / "samples").mkdir()
    (tmp_path / "raw.csv").write_text(text := ",1,2\n1,5,6\n2,7,8\n")
    (link := tmp_path / "samples" / "a.csv").symlink_to(tmp_path / "raw.csv")
    assert main(["cp", str(link.parent), "-r", "1", "--export", str(link)]) == 1
    assert link.read_text() == text


def test_help_loads_no_array_library():
    command = [sys.executable, "-X", "importtime", "-m", "polyad", "cp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--nonnegative" in done.stdout
    assert not re.search(r"\b(numpy|pandas|rich)$", done.stderr, re.MULTILINE)


def test_tucker_takes_a_loss(run):
    np.save("counts.npy", counts := np.random.default_rng(0).poisson(5, (6, 5, 4)))
    run("tucker counts.npy --ranks 2,2,2 --loss poisson --out t.npz")
    expected = polyad.tucker(counts, 2, loss="poisson").info.deviance
    assert polyad.load("t.npz").info.deviance == pytest.approx(expected)
