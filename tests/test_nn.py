"""Trainable tensors, factorised layers and compressed networks."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import polyad
from polyad.nn import CPTensor, TuckerTensor, compress, factorize, rebuild
from tests.oracles import low_rank

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def seeded():
    torch.manual_seed(0)


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def error(new, old, x):
    with torch.no_grad():
        return ((new(x) - old(x)).float().norm() / old(x).float().norm()).item()


@pytest.mark.parametrize(
    "make",
    [
        lambda: CPTensor((30, 20, 25), 16, std=0.02),
        lambda: TuckerTensor((30, 20, 25), (8, None, 6), std=0.02),
    ],
)
def test_tensors_start_with_the_variance_asked_for(make):
    draws = torch.stack([make()() for _ in range(30)])
    assert draws.shape[1:] == (30, 20, 25)
    assert draws.std().item() == pytest.approx(0.02, rel=0.1)


def test_tensors_from_models_train():
    x = low_rank()
    for module in (
        CPTensor.from_model(polyad.cp(x, 3)),
        TuckerTensor.from_model(polyad.tucker(x, (3, None, 3))),
    ):
        assert np.allclose(module().detach(), x)
        module().square().sum().backward()
        assert all(parameter.grad.any() for parameter in module.parameters())


LAYERS = {
    "linear": (lambda: nn.Linear(7, 9), (2, 5, 7)),
    "no bias": (lambda: nn.Conv1d(4, 6, 3, bias=False), (2, 4, 11)),
    "groups": (lambda: nn.Conv2d(6, 9, 3, groups=3, stride=2, padding=1), (2, 6, 9, 9)),
    "depthwise": (lambda: nn.Conv2d(4, 4, 3, groups=4), (2, 4, 9, 9)),
    "same": (lambda: nn.Conv2d(3, 5, (3, 5), padding="same", dilation=2), (2, 3, 9, 9)),
    "reflect": (lambda: nn.Conv2d(3, 40, 3, padding=2, padding_mode="reflect"), (2, 3, 9, 9)),
    "circular": (lambda: nn.Conv3d(9, 2, 2, padding=1, padding_mode="circular"), (2, 9, 5, 5, 5)),
    "pointwise": (lambda: nn.Conv2d(5, 8, 1, stride=2, padding=1), (2, 5, 9, 9)),
}


@pytest.mark.parametrize("method", ["auto", "svd", "tucker", "cp"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_full_rank_gives_the_original_outputs(name, method, dtype, bound):
    make, shape = LAYERS[name]
    layer, state = make().to(dtype).eval(), torch.get_rng_state()
    chain = factorize(layer, rank=10**4, method=method)
    assert torch.equal(torch.get_rng_state(), state)
    assert error(chain, layer, torch.randn(shape).to(dtype)) < bound
    assert all(type(link) is type(layer) and not link.training for link in chain)
    storages = [{p.untyped_storage().data_ptr() for p in m.parameters()} for m in (layer, chain)]
    assert storages[0].isdisjoint(storages[1])


@pytest.mark.parametrize("method", ["auto", "svd", "tucker", "cp"])
def test_keep_is_a_limit_that_is_nearly_reached(method):
    layer = nn.Conv2d(32, 48, 3, groups=2)
    chain = factorize(layer, keep=0.3, method=method)
    assert 0.25 < size(chain) / size(layer) <= 0.3
    assert error(chain, layer, torch.randn(2, 32, 8, 8)) < 0.85


def test_cp_components_do_not_cancel():
    layer = nn.Conv2d(16, 16, 3, bias=False)
    first, middle, last = (
        link.weight.flatten(1) for link in factorize(layer, rank=30, method="cp")
    )
    sizes = first.norm(dim=1) * middle.norm(dim=1) * last.norm(dim=0)
    assert sizes.norm() < 2 * layer.weight.norm()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0.001}, "rank 1 keeps"),
        ({"keep": 30}, "0.3 for 30%"),
        ({"rank": 0}, "rank must be"),
        ({"rank": 2, "method": "tt"}, "method must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        factorize(nn.Linear(20, 20), **options)


def network():
    stages = [nn.Conv2d(3, 24, 3), nn.BatchNorm2d(24), nn.ReLU(), nn.Conv2d(24, 32, 3), nn.ReLU()]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 2))


def images(count=64):
    return torch.randn(count, 3, 1, 1) + 0.1 * torch.randn(count, 3, 8, 8)


def test_compress_keeps_to_the_budget_and_leaves_the_original():
    dense = network()
    state = copy.deepcopy(dense.state_dict())
    small, report = compress(dense, keep=0.3, calibration=[(images(), None)])
    assert 0.28 < size(small) / size(dense) <= 0.3
    assert (report.parameters_before, report.parameters) == (size(dense), size(small))
    assert all(torch.equal(value, state[key]) for key, value in dense.state_dict().items())
    assert small.training
    assert not small[1].running_mean.any()
    assert [layer.name for layer in report.layers] == ["0", "3", "6", "8"]
    assert all(layer.seconds > 0 for layer in report.layers if layer.ranks)
    assert "it would not gain" in str(report)


def test_calibration_lowers_the_output_error():
    dense = network().eval()
    blind, informed = (compress(dense, keep=0.2, calibration=c)[0] for c in (None, [images(512)]))
    assert error(informed, dense, images()) < error(blind, dense, images()) / 3


def test_compress_in_inference_mode():
    dense, batch = network(), images()
    with torch.inference_mode():
        small, _ = compress(dense, keep=0.3, calibration=[batch.clone()])
    small(batch).sum().backward()
    assert all(parameter.grad is not None for parameter in small.parameters())


def test_the_budget_goes_where_it_is_needed():
    dense = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    dense[0].weight.data = torch.randn(64, 2) @ torch.randn(2, 64)
    small, report = compress(dense, keep=0.56)
    assert [layer.method for layer in report.layers] == ["svd", "dense"]
    assert error(small, dense, torch.randn(9, 64)) < 1e-4


def test_tied_shared_and_directly_read_weights():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(20, 32), nn.Linear(32, 20)
            self.head.weight = self.embed.weight
            self.block = nn.TransformerEncoderLayer(32, 4, 32, batch_first=True)
            self.peeked, wide = nn.Linear(32, 32), nn.Linear(200, 200)
            self.body = nn.Sequential(nn.Linear(32, 200), wide, wide, nn.Linear(200, 32))

        def forward(self, tokens):
            return self.head(self.body(self.block(self.embed(tokens)) @ self.peeked.weight))

    small, report = compress(Model().eval(), keep=0.4)
    held = {
        layer.name for layer in report.layers if layer.reason not in (None, "it would not gain")
    }
    assert held == {"head", "peeked", "block.linear1", "block.linear2", "block.self_attn.out_proj"}
    assert small.head.weight is small.embed.weight
    assert small.body[1] is small.body[2]
    with torch.no_grad():
        assert small(torch.randint(20, (2, 5))).shape == (2, 5, 20)
    with pytest.raises(ValueError, match="leave at least"):
        compress(Model(), keep=0.05)


def test_the_plan_rebuilds_the_architecture():
    small, report = compress(network().eval(), keep=0.2)
    again = rebuild(network().eval(), report.plan)
    again.load_state_dict(small.state_dict())
    assert error(again, small, images()) == 0
    with pytest.raises(ValueError, match="not a dense layer"):
        rebuild(small, report.plan)


@pytest.mark.filterwarnings("ignore:::torch", "ignore:::copyreg")
def test_the_result_is_an_ordinary_network(tmp_path):
    small, x = compress(network().eval(), keep=0.2)[0], images(4)
    exported = torch.export.export(small, (x,)).module()
    for same in copy.deepcopy(small), exported, torch.compile(small, backend="aot_eager"):
        assert error(same, small, x) < 1e-6
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        nn.parallel.DistributedDataParallel(small)(x).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert all(parameter.grad is not None for parameter in small.parameters())


def test_layers_that_are_read_through_a_variable_or_for_their_sizes():
    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(2))

        def forward(self, x):
            for layer in self.layers:
                x = layer(x) @ layer.weight
            return x

    class Sizing(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 400)

        def forward(self, x):
            return self.second(self.first(x.view(-1, self.first.in_features)))

    small, report = compress(nn.Sequential(Looping(), Sizing()), keep=0.4)
    assert [layer.name for layer in report.layers if layer.ranks] == ["1.second"]
    assert small(torch.randn(3, 32)).shape == (3, 400)


def test_a_transformer_keeps_its_fast_path():
    block = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    dense = nn.Sequential(
        nn.Linear(200, 32), nn.TransformerEncoder(block, 2), nn.Linear(32, 300)
    ).eval()
    x = torch.randn(8, 5, 2) @ torch.randn(2, 200)
    assert error(compress(dense, keep=0.9, calibration=[x])[0], dense, x) < 0.5


def test_nan_in_calibration_is_refused():
    batch = images()
    batch[0, 0, 0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN or infinite values at layer '0'"):
        compress(network(), keep=0.5, calibration=[images(), batch])


@pytest.mark.parametrize("method", ["svd", "tucker", "cp"])
def test_a_zero_layer_can_still_learn(method):
    layer = nn.Conv2d(8, 8, 3)
    nn.init.zeros_(layer.weight)
    chain = factorize(layer, rank=3, method=method)
    chain(torch.randn(2, 8, 5, 5)).sum().backward()
    assert max(link.weight.grad.abs().max() for link in chain) > 0.01
