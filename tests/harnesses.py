"""Ways to see, on a CPU, what a computation would do on a GPU."""

from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import jax
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from polyad.backend import first_array, map_arrays
from polyad.engine import loop
from polyad_backends.torch import BACKEND
from tests.cells import use_variant

# Calls after which PyTorch waits for a CUDA device, or that copy from the host.
WAITING = {
    "_linalg_check_errors",
    "_linalg_eigh",
    "_linalg_svd",
    "_local_scalar_dense",
    "lift_fresh",
    "linalg_eig",
    "masked_select",
    "nonzero",
}
PRODUCTS = {"addmm", "baddbmm", "bmm", "dot", "mm", "mv"}


class Recorder(TorchDispatchMode):
    """Counts PyTorch's calls, its waits, and products at less than full precision."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits, self.rounded_products = 0, Counter(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.calls += not function.is_view
        self.waits.update([name] if name in WAITING else [])
        if name in PRODUCTS:
            switches = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
            rounding = any(switch.fp32_precision in ("tf32", "bf16") for switch in switches)
            self.rounded_products += rounding or args[0].dtype == torch.bfloat16
        return function(*args, **kwargs or {})


class Traffic(NamedTuple):
    """The sizes that were read from a device and sent to it, and each step's first call there."""

    reads: list
    sends: list
    steps: dict


@contextmanager
def as_if_on_a_device(monkeypatch, host_cells=0):
    """Treat CPU tensors as a GPU's. By default, NumPy takes over none of the work."""
    traffic = Traffic([], [], {})

    def to_host(x):
        traffic.reads.append(x.numel())
        return BACKEND.to_host(x)

    def from_host(x, device):
        traffic.sends.append(x.size)
        return BACKEND.from_host(x, device)

    def spy(step, problem, run, settings, stride):
        if isinstance(first_array(run.state), torch.Tensor):
            key = step, repr(map_arrays(lambda a: a.shape, problem))
            traffic.steps.setdefault(key, (step, problem, run.state))
        return survivors(step, problem, run, settings, stride)

    survivors = loop._iterate_survivors
    with monkeypatch.context() as patch:
        moves = {"to_host": to_host, "from_host": from_host}
        use_variant(patch, BACKEND, on_host=lambda x: False, host_cells=host_cells, **moves)
        patch.setattr(loop, "_iterate_survivors", spy)
        yield traffic


def on_a_fake_device(function, *arguments):
    """Run with valueless tensors on another device, where reads and mixed devices raise."""
    with FakeTensorMode():
        return function(
            *map_arrays(lambda a: torch.empty(a.shape, dtype=a.dtype, device="meta"), arguments)
        )


def lowered_for_cuda(function, *arguments):
    """The program that JAX would compile for a GPU."""
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def rounded_products(program):
    """The products in a JAX program that may run in TF32."""
    return [
        line for line in program.splitlines() if "dot_general" in line and "HIGHEST" not in line
    ]
