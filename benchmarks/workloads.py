"""The tensors that are timed. The tests use them too."""

import os
from pathlib import Path

import numpy as np

TONGUE = Path(__file__).parents[1] / "examples" / "tongue.csv"


class MissingDataError(Exception):
    """A real data set is not on this machine."""


def from_factors(factors, weights=None):
    rank = factors[0].shape[1]
    operands = [np.ones(rank) if weights is None else weights, [0]]
    for mode, factor in enumerate(factors, start=1):
        operands += [factor, [mode, 0]]
    return np.einsum(*operands, range(1, len(factors) + 1), optimize=True).copy(order="C")


def with_noise(signal, level, rng):
    """`signal` plus Gaussian noise of `level` times its norm."""
    noise = rng.standard_normal(signal.shape)
    noise *= level * np.linalg.norm(signal) / np.linalg.norm(noise)
    return signal + noise


def collinear_factors(shape, rank, cosine, rng):
    """Factors with unit columns whose pairwise cosines are all `cosine`."""
    mixing = np.linalg.cholesky((1 - cosine) * np.eye(rank) + cosine).T
    return [np.linalg.qr(rng.standard_normal((size, rank)))[0] @ mixing for size in shape]


def planted(shape, rank, cosine, noise, seed=0):
    rng = np.random.default_rng(seed)
    return with_noise(from_factors(collinear_factors(shape, rank, cosine, rng)), noise, rng)


def random_planted_problem(seed):
    """A tensor of order 3 or 4, its rank, and the relative error of the model planted in it."""
    rng = np.random.default_rng(seed)
    order, rank = rng.integers(3, 5), int(rng.integers(2, 21))
    shape = rng.integers(max(rank, 10), 101 if order == 3 else 31, size=order)
    weights = 10 ** rng.uniform(-1, 0, rank) if rng.random() < 0.5 else None
    signal = from_factors(collinear_factors(shape, rank, rng.uniform(0, 0.9), rng), weights)
    x = with_noise(signal, rng.uniform(0.001, 0.3), rng)
    return x, rank, np.linalg.norm(x - signal) / np.linalg.norm(x)


def planted_for_selection(seed):
    """A tensor and its rank. Even seeds are the hardest: cosines of 0.7 and noise of 0.3."""
    rng = np.random.default_rng(seed)
    rank, shape = int(rng.integers(2, 9)), rng.integers(15, 45, size=3)
    cosine, level = np.multiply((0.7, 0.3), rng.random(2) if seed % 2 else 1)
    return planted(shape, rank, cosine, level, seed), rank


def planted_sparse(shape, rank, support, seed=0):
    """An exact CP tensor whose nonnegative components each touch `support` entries of a mode."""
    import sparse

    rng, indices, values = np.random.default_rng(seed), [], []
    for weight in 10 ** rng.uniform(-1, 0, rank):
        entries = [rng.choice(size, support, replace=False) for size in shape]
        indices.append(np.reshape(np.meshgrid(*entries, indexing="ij"), (len(shape), -1)))
        values.append(weight * from_factors(rng.random((len(shape), support, 1))).ravel())
    return sparse.COO(np.hstack(indices), np.hstack(values), shape)


def scattered(shape, nonzeros):
    """Uniform values in cells that are chosen at random."""
    import sparse

    rng = np.random.default_rng(0)
    indices = np.stack([rng.integers(size, size=nonzeros) for size in shape])
    return sparse.COO(indices, rng.random(nonzeros), shape)


def planted_slices(heights, columns, rank, noise, seed=0, signed=False):
    """PARAFAC2 slices with noise, and the weights, factors and projections planted in them."""
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.1, 1.1, (len(heights), rank))
    scores *= rng.choice([-1, 1], scores.shape) if signed else 1
    blueprint, loadings = collinear_factors((rank,), rank, 0.4, rng)[0], rng.random((columns, rank))
    turns = [np.linalg.qr(rng.standard_normal((max(n, rank), rank)))[0][:n] for n in heights]
    stack = np.concat([p @ blueprint * a @ loadings.T for p, a in zip(turns, scores, strict=True)])
    slices = np.split(with_noise(stack, noise, rng), np.cumsum(heights)[:-1])
    return slices, (np.ones(rank), [scores, blueprint, loadings], turns)


def planted_peaks(heights, columns, rank, noise, seed=0):
    """Chromatograms whose overlapping peaks drift together, and the model planted in them."""
    rng, length = np.random.default_rng(seed), min(heights)
    centres = length * (0.3 + 0.4 * (np.arange(rank) + rng.uniform(0.3, 0.7, rank)) / rank)
    widths = length * rng.uniform(0.05, 0.08, rank)
    shifts = [rng.uniform(-0.08 * length, n - 0.92 * length) for n in heights]
    times = [np.arange(n)[:, None] - shift for n, shift in zip(heights, shifts, strict=True)]
    peaks = [np.exp(-(((time - centres) / widths) ** 2)) for time in times]
    scores, spectra = rng.uniform(0.1, 1.1, (len(heights), rank)), rng.random((columns, rank)) ** 2
    stack = np.concat(
        [own * amounts @ spectra.T for own, amounts in zip(peaks, scores, strict=True)]
    )
    slices = np.split(with_noise(stack, noise, rng), np.cumsum(heights)[:-1])
    blueprint = np.linalg.cholesky(peaks[0].T @ peaks[0]).T
    turns = [own @ np.linalg.inv(blueprint) for own in peaks]
    return slices, (np.ones(rank), [scores, blueprint, spectra], turns)


def planted_blocks(shape, columns, held, noise, seed=0):
    """A tensor and a matrix that share mode 0, and the factors planted in them.

    `held` has a row for each of the two, with 1 for the components that it holds.
    """
    rng, weights = np.random.default_rng(seed), np.array(held, float)
    factors = [rng.standard_normal((size, weights.shape[1])) for size in (*shape, columns)]
    weights *= rng.uniform(0.5, 1.5, weights.shape)
    tensor, matrix = from_factors(factors[:-1], weights[0]), factors[0] * weights[1] @ factors[-1].T
    return [with_noise(each, noise, rng) for each in (tensor, matrix)], factors


def single_cells(heights, genes=2000, programs=30, counts=150, seed=0):
    """Sparse logarithms of counts. Each cell mixes a few programs, as its sample favours them."""
    from scipy import sparse

    rng, slices = np.random.default_rng(seed), []
    rates = np.cumsum(rng.gamma(0.1, size=(programs, genes)) * rng.lognormal(size=genes), axis=1)
    rates = (rates / rates[:, -1:] + np.arange(programs)[:, None]).ravel()
    for height in heights:
        mixtures = rng.dirichlet(0.05 * rng.lognormal(0, 0.7, programs), height)
        drawn = rng.poisson(counts * rng.lognormal(0, 0.3, (height, 1)) * mixtures)
        cells, own = np.divmod(np.repeat(np.arange(drawn.size), drawn.ravel()), programs)
        hits = np.searchsorted(rates, own + rng.random(len(own))) % genes
        places = cells.astype(np.int32), hits.astype(np.int32)
        slices.append(sparse.csr_array((np.ones(len(own)), places), (height, genes)).log1p())
    return slices


def planted_train(shape, rank, noise, seed=0):
    rng, signal = np.random.default_rng(seed), np.ones((1, 1))
    for size, right in zip(shape, [rank] * (len(shape) - 1) + [1], strict=True):
        signal = (signal @ rng.standard_normal((signal.shape[1], size * right))).reshape(-1, right)
    return with_noise(signal.reshape(shape), noise, rng)


def gaussian_images():
    """Three slices of CP rank 4: a broad bump, two separate ones, and a sharp one."""
    centres, widths = np.array([[0, -2, 2, 1], [0, -2, 2, -1]]), np.array([3, 1, 1, 0.6])
    bumps = np.exp(-(((np.linspace(-5, 5, 100)[:, None, None] - centres) / widths) ** 2))
    return from_factors([np.eye(3)[:, [0, 1, 1, 2]], bumps[:, 0], bumps[:, 1]])


def mostly_missing():
    return with_holes(planted((120, 110, 100), 6, 0.5, 0.05), 0.7, seed=1)


def squared_uniform():
    rng = np.random.default_rng(0)
    return with_noise(from_factors([rng.random((n, 10)) ** 2 for n in (150, 140, 130)]), 0.05, rng)


def dorrit():
    """Without the four outlying samples."""
    return np.delete(measured("dorrit"), [1, 2, 4, 9], axis=0)


def organic_matter():
    """The samples that the published model was fitted to, scaled as they were, less the scatter."""
    survey, published = (np.load(data_file(f"dom_{n}.npz")) for n in ("portsurvey", "components"))
    x = survey["X"][survey["include_sample"]].astype(float)
    return np.where(survey["scatter"], np.nan, x) / published["sample_sd"][:, None, None]


def in_blocks(x, share, rng):
    """`x`, observed where two draws of this share both hold: one for each of its last two modes."""
    senders, receivers = (
        rng.random(shape) < share for shape in [(*x.shape[:3], 1), (*x.shape[:2], 1, x.shape[3])]
    )
    return np.where(senders & receivers, x, np.nan)


def cell_signals():
    """Contexts × ligand–receptor pairs × senders × receivers, with noise, and 91% missing."""
    rng, stored = np.random.default_rng(0), np.load(data_file("cell_signals.npz"))
    signal = from_factors([stored[f"{name}_loadings"].astype(float) for name in stored["dims"]])
    return in_blocks(np.maximum(with_noise(signal, 0.3, rng), 0), 0.3, rng)


def microbiome():
    """Centred log-ratios of the commoner taxa, centred across infants, with each taxon scaled."""
    stored = np.load(data_file("microbiome_shao.npz"))
    counts, groups = stored["X"].astype(float), stored["delivery"]
    parts = (counts[groups == group] for group in np.unique(groups))
    zeros = [np.sum(part == 0, (0, 2)) / np.sum(~np.isnan(part), (0, 2)) for part in parts]
    ratios = np.log(counts + 1) - np.log(counts + 1).mean(axis=1, keepdims=True)
    ratios = ratios[:, np.min(zeros, axis=0) <= 0.9]
    ratios -= np.nanmean(ratios, axis=0)
    return ratios / np.nanstd(ratios, axis=(0, 2), keepdims=True)


def with_holes(x, share=0.3, seed=3):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape)


def wave_factors():
    """Two standing waves on a 121 × 101 grid at 315 times."""
    y, x, t = np.linspace(-6, 6, 121), np.linspace(-5, 5, 101), np.arange(315) / 10
    return [
        np.stack([np.exp(-(y**2) / 2), np.exp(-(y**2) / 5)], axis=1),
        np.stack([np.exp(-(x**2)), np.tanh(x) / np.cosh(x)], axis=1),
        np.stack([np.cos(2 * t), np.sin(t)], axis=1),
    ]


def wave():
    return from_factors(wave_factors())


def tongue():
    return np.loadtxt(TONGUE, delimiter=",", skiprows=1)[:, 3].reshape(5, 10, 13)


def bundled(name):
    """A data set that ships with TensorLy."""
    import tensorly.datasets

    with tensorly.backend_context("numpy"):
        return np.asarray(getattr(tensorly.datasets, f"load_{name}")().tensor, dtype=float)


def filled(name):
    """A bundled data set with zeros in its holes."""
    return np.nan_to_num(bundled(name))


def data_file(name):
    """A file in the folder that the environment variable POLYAD_DATA names."""
    if not os.environ.get("POLYAD_DATA"):
        raise MissingDataError(f"{name} needs POLYAD_DATA, the folder of real data sets")
    return Path(os.environ["POLYAD_DATA"]) / name


def goldenrod_window():
    """The chromatograms from 13.3 to 14.7 minutes, and from 210 nm."""
    data = np.load(data_file("hplc_dad_goldenrod.npz"))
    window = data["X"][:, (data["time"] >= 13.3) & (data["time"] <= 14.7)]
    return window[..., data["wavelength"] >= 210].astype(float)


def measured(name):
    return np.load(data_file(f"{name}.npz"))["X"].astype(float)
