"""Memory limits, permissions and read-only installations."""

import os
import runpy
import tempfile

import numpy as np
import pytest
import torch

import polyad
from polyad.system import memory
from polyad.system.paths import replacing
from polyad_backends import numpy_sparse
from polyad_backends.torch import BACKEND
from tests.cells import use_variant
from tests.oracles import low_rank

X = low_rank()
V1, V2 = "memory/{}/memory.limit_in_bytes".format, "{}/memory.max".format


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {V2("."): 5000}, 5000),
        ("0::/job/step", {V2("job/step"): "max", V2("job"): 4000, V2("other"): 1}, 4000),
        ("5:cpu:/other\n4:memory:/job", {V1("job"): 3000, V1("."): 2**63, V1("other"): 1}, 3000),
        ("4:memory:/docker/unseen\n0::/", {V1("."): 2000}, 2000),
        ("4:memory:/", {V1("."): 2**63 - 4096}, None),
        ("0::/", {V2("."): "max"}, None),
    ],
)
@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="the system does not give its memory")
def test_the_limit_of_a_container(tmp_path, groups, files, limit):
    files = {f"sys/fs/cgroup/{name}": size for name, size in files.items()}
    for name, content in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert memory.host_memory(tmp_path) == (limit or physical)
    assert memory.host_memory(tmp_path / "not Linux") == physical


def ones(x):
    return polyad.CP(None, [torch.ones(size, 3, dtype=x.dtype) for size in x.shape])


@pytest.mark.parametrize(
    "work",
    [
        lambda x: polyad.cp(x, 3),
        lambda x: polyad.tucker(x.to_sparse(), 3),
        lambda x: polyad.parafac2(x, 3),
        lambda x: polyad.diagnostics.core_consistency(ones(x), x),
        lambda x: ones(x).to_tensor(),
    ],
    ids=["cp", "tucker", "parafac2", "core", "to_tensor"],
)
def test_work_on_a_small_device_is_refused(work, monkeypatch):
    use_variant(monkeypatch, BACKEND, host_cells=0, memory=lambda x: 100)
    with pytest.raises(ValueError, match="of memory, and the device has"):
        work(torch.tensor(X))


def test_a_device_may_have_more_memory_than_the_host(monkeypatch):
    monkeypatch.setattr(memory, "_HOST_MEMORY", 100)
    with pytest.raises(ValueError, match="this process may use"):
        ones(torch.tensor(X)).to_tensor()
    use_variant(monkeypatch, BACKEND, memory=lambda x: X.nbytes)
    np.testing.assert_array_equal(ones(torch.tensor(X)).to_tensor(), np.full(X.shape, 3))


def test_a_draft_is_an_ordinary_file_beside_its_target(tmp_path):
    (plain := tmp_path / "plain").touch()
    with replacing(target := tmp_path / ("n" * 100)) as draft:
        draft.write_text("new")
        assert draft.parent.samefile(tmp_path)
        assert not target.exists()
    assert target.stat().st_mode == plain.stat().st_mode
    assert set(tmp_path.iterdir()) == {plain, target}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o400, 0o666])
def test_a_replaced_file_keeps_its_permissions_and_its_draft_has_no_more(tmp_path, mode):
    (target := tmp_path / "m").touch()
    target.chmod(mode)
    with replacing(target) as draft:
        draft.write_text("new")
        assert draft.stat().st_mode & 0o077 & ~mode == 0
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", mode)


def test_sparse_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("Read-only file system")

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", refuse)  # by which Numba tries each folder
        scatter = runpy.run_path(numpy_sparse.__file__)["scatter"]
    sums = scatter(np.zeros((1, 2, 1)), np.array([1, 0, 1]), np.array([[[1.0], [2.0], [4.0]]]))
    assert sums.ravel().tolist() == [2, 5]
