"""The command for GPU machines, rehearsed on the CPU."""

import json

from benchmarks import __main__ as benchmarks
from benchmarks import gpu

QUICK = ["--tests", "tests/test_kernels.py::test_inner", "--size", "32"]


def test_it_checks_times_and_records(tmp_path):
    out = tmp_path / "results.json"
    assert gpu.main(["--device", "cpu", "--libraries", "torch", "--out", str(out), *QUICK]) == 0
    results = json.loads(out.read_text())
    assert "1 passed" in results["parity torch-cpu-complex64"]["output"]
    for word in "GB/s", "sweep", "tucker", "masked", "nonnegative", "parafac2", "TensorLy tuned":
        assert word in results["timing torch"]["output"]


def test_a_cell_that_cannot_run_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.main(["--libraries", "cupy", "--out", str(tmp_path / "out.json"), *QUICK]) == 1
    results = json.loads((tmp_path / "out.json").read_text())
    assert not any(result["ok"] for result in results.values())


def test_the_cpu_benchmarks_run(capsys):
    [row] = benchmarks.main(["--only", "real tongue tucker rank 2", "--runs", "1"])
    errors = [result["error"] for result in row["results"].values()]
    assert errors[0] <= 1.0001 * errors[1]
    assert "TensorLy" in capsys.readouterr().out
