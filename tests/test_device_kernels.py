"""What a device lacks, or does badly, is never asked of it."""

import numpy as np
import pytest
import torch

import polyad
from polyad.backend import GPU
from polyad.kernels import factorisations, products
from tests.cells import Cell, host, use_variant
from tests.harnesses import Recorder, as_if_on_a_device
from tests.oracles import low_rank, noisy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class OnApple(torch.Tensor):
    """A tensor that says it is on Apple's GPU, and has no factorisations there."""

    is_mps, device = True, torch.device("mps")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function.__name__.startswith("linalg_"):
            raise NotImplementedError(f"{function.__name__} is not implemented for MPS")
        return super().__torch_function__(function, types, args, kwargs)

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.parametrize("name", ["svd", "svdvals", "qr", "eigh", "eigenvectors"])
def test_factorisations_leave_an_apple_gpu_and_come_back(name, rng, monkeypatch):
    def to(x, device):
        assert device == OnApple.device
        return x.as_subclass(OnApple)

    square = rng.standard_normal((2, 4, 4))
    square = square @ square.mT
    given = torch.tensor(square).as_subclass(OnApple)
    with pytest.raises(NotImplementedError):
        torch.linalg.eigh(given)
    monkeypatch.setattr(torch.Tensor, "to", to)
    results = (getattr(factorisations, name)(x) for x in (given, square))
    ours, expected = (each if isinstance(each, tuple) else (each,) for each in results)
    for part, reference in zip(ours, expected, strict=True):
        assert type(part) is OnApple
        np.testing.assert_allclose(abs(part.cpu().numpy()), abs(reference), atol=1e-10)


class Decomposed(Recorder):
    """Counts the matrices whose SVD is taken."""

    matrices = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "svd" in function.__name__:
            self.matrices += args[0].shape[:-2].numel()
        return super().__torch_dispatch__(function, types, args, kwargs)


def test_parafac2_on_a_device_takes_no_svd_of_each_slice(rng, monkeypatch):
    x = torch.tensor(rng.random((60, 7, 6)))
    with as_if_on_a_device(monkeypatch), Decomposed() as on_device:
        polyad.parafac2(x, 2, max_iter=5)
    with Decomposed() as by_slice:
        torch.linalg.svd(x)
    assert on_device.matrices < len(x) == by_slice.matrices


@pytest.fixture
def cupy_cell(monkeypatch):
    if reason := (cell := Cell("cupy", "cuda", "float64")).why_not:
        pytest.skip(reason)
    costs = GPU._replace(piece=X.size)
    use_variant(monkeypatch, cell.placement.backend, host_cells=1, costs=lambda x: costs)
    return cell


X = noisy(low_rank(shape=(40, 40, 30), rank=9), 0.3)
SEEN = np.random.default_rng(0).random(X.shape) < 0.7


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
@pytest.mark.parametrize(
    ("x", "options"),
    [(X, {}), (X, {"mask": SEEN}), (np.stack([X, 2 * X]), {"batch_dims": 1})],
    ids=["plain", "masked", "batch"],
)
def test_cupy_copies_no_tensor_in_a_stacked_product(fit, x, options, cupy_cell, monkeypatch):
    x, copied = cupy_cell.array(x), []
    product = type(x).__matmul__

    def spy(a, b):
        if max(a.ndim, b.ndim) > 2:  # where CuPy puts both operands in C order
            copied.extend(each.size for each in (a, b) if not each.flags.c_contiguous)
        return product(a, b)

    monkeypatch.setattr(type(x), "__matmul__", spy)
    fit(x, 3, max_iter=3, **options)
    # Projections of the tensor may be copied, a piece at a time.
    assert max(copied, default=0) < X.size
    x[None] @ x[None].mT  # the spy sees a planted copy
    assert max(copied) >= X.size


@pytest.mark.parametrize("batches", [(1, 1), (3, 3), (1, 3), (3, 1)])
@pytest.mark.parametrize("rows", [(2, 90), (90, 2), (90, 90)])
def test_cupy_products_of_transposed_stacks(batches, rows, cupy_cell, rng):
    a, b = (rng.random((n, m, 200)) for n, m in zip(batches, rows, strict=True))
    ours = products.matmul(cupy_cell.array(a), cupy_cell.array(b).mT)
    np.testing.assert_allclose(host(ours), a @ b.mT, rtol=1e-12)
