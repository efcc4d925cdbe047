"""A batch of small tensors beside a loop over TensorLy, and ResNet-50 beside tensorly-torch.

The second needs transformers, scikit-image and tensorly-torch, and downloads microsoft/resnet-50.
"""

import copy
import sys
import time
import warnings

import numpy as np
import tensorly
import torch

import polyad
from benchmarks.measure import error_of, on_host
from benchmarks.peers import TUNED, tensorly_cp
from benchmarks.workloads import planted


def timed(function, runs=1):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, float(np.median(times))


def batch():
    tensors = np.stack([planted((16, 16, 16), 4, 0.5, 0.05, seed) for seed in range(256)])
    x = torch.tensor(tensors, dtype=torch.float32)
    model, ours = timed(lambda: polyad.cp(x, 4, batch_dims=1), 5)
    print(f"polyad {ours:.3f} s, mean error {model.info.relative_error.mean():.6f}")
    x.requires_grad_()
    _, both = timed(lambda: polyad.cp(x, 4, batch_dims=1).weights.sum().backward(), 5)
    print(f"polyad with backward {both:.3f} s")
    for name, options in ("default", {}), ("tuned", TUNED):
        with tensorly.backend_context("pytorch"):
            models, peer = timed(lambda o=options: [tensorly_cp(4, **o)(t, 0) for t in x.detach()])
        error = np.mean([error_of(on_host(m), t) for m, t in zip(models, tensors, strict=True)])
        print(f"TensorLy {name} {peer:.2f} s, mean error {error:.6f}: {peer / ours:.0f}×")


def photographs(names, crops):
    from skimage import data

    generator, images = torch.Generator().manual_seed(0), []
    for name in names:
        image = (
            torch.tensor(np.atleast_3d(getattr(data, name)())).permute(2, 0, 1).expand(3, -1, -1)
            / 255
        )
        for _ in range(crops):
            side = int(min(image.shape[1:]) * (0.5 + 0.5 * torch.rand(1, generator=generator)))
            top, left = (
                int(torch.randint(n - side + 1, (1,), generator=generator)) for n in image.shape[1:]
            )
            crop = image[None, :, top : top + side, left : left + side]
            images.append(
                torch.nn.functional.interpolate(crop, (224, 224), mode="bilinear", antialias=True)
            )
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (torch.cat(images) - mean) / spread


def with_tensorly_torch(network):
    """Each convolution as a Tucker layer, and each linear one as a low-rank one, at half size."""
    import tltorch

    small = copy.deepcopy(network)
    for name, layer in list(small.named_modules()):
        if isinstance(layer, torch.nn.Conv2d):
            options = {"rank": 0.5, "factorization": "tucker", "fixed_rank_modes": "spatial"}
            small.set_submodule(
                name,
                tltorch.FactorizedConv.from_conv(layer, implementation="factorized", **options),
            )
        elif isinstance(layer, torch.nn.Linear):
            small.set_submodule(
                name, tltorch.FactorizedLinear.from_linear(layer, rank=0.5, factorization="tucker")
            )
    return small


@torch.no_grad()
def resnet():
    from transformers import ResNetForImageClassification

    dense = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    calibration = photographs(["astronaut", "coffee", "camera", "immunohistochemistry"], 2).split(4)
    test = photographs(["chelsea", "rocket", "coins", "hubble_deep_field"], 2)
    expected, forward = timed(lambda: dense(test).logits, 5)
    print(f"dense: forward {forward:.2f} s")
    converters = {
        "polyad": lambda: polyad.nn.compress(dense, keep=0.5, calibration=calibration)[0],
        "tensorly-torch": lambda: with_tensorly_torch(dense),
    }
    for name, convert in converters.items():
        small, seconds = timed(convert)
        logits, forward = timed(lambda net=small: net(test).logits, 5)
        centred = expected - expected.mean(1, keepdim=True)
        share = sum(p.numel() for p in small.parameters()) / sum(
            p.numel() for p in dense.parameters()
        )
        print(
            f"{name}: size {share:.3f}, conversion {seconds:.1f} s, forward {forward:.2f} s, "
            f"output error {(logits - expected).norm() / expected.norm():.3f} "
            f"({(logits - expected).norm() / centred.norm():.3f} of the logits' spread)",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["batch", "resnet"]:
        {"batch": batch, "resnet": resnet}[part]()
