"""`polyad.npls`."""

import math
from collections.abc import Iterable

import numpy as np

from polyad.backend import (
    Array,
    ArrayLike,
    Placement,
    backend_of,
    belongs_on_host,
    namespace,
    read,
    untraced,
)
from polyad.inputs.labels import Labels
from polyad.inputs.regression import dealt_into_folds, predictors, responses
from polyad.kernels.arrays import precision, send
from polyad.models.npls import NPLS
from polyad.solvers.npls import Samples, components
from polyad.system import checks
from polyad.system.checks import Seed
from polyad.system.memory import check_memory

_USUAL_RANKS = 10  # that are cross-validated by default


@untraced
def npls(
    x: ArrayLike,
    y: ArrayLike,
    rank: int | Iterable[int] | None = None,
    *,
    mask: ArrayLike = None,
    groups: ArrayLike = None,
    folds: int = 10,
    seed: Seed = 0,
) -> NPLS:
    """Regress `y` on a tensor by multilinear partial least squares. Both are centred here.

    Parameters
    ----------
    x
        A tensor or a matrix, with the samples along mode 0. NaN is missing.
    y
        A value for each sample, or a row of them. Labelled samples are matched by label.
    rank
        The number of components, or several from which cross-validation picks the one with the
        least error. By default those are 1 to 10.
    mask
        False where a cell of `x` is missing.
    groups
        A label for each sample. Those that share one, such as replicates, are held out together.
    folds, seed
        How many folds the groups are dealt into, and the seed of that deal.

    Examples
    --------
    >>> x = np.einsum("i,j,k->ijk", [1.0, 2, 4], [3, 4], [1, 2])
    >>> polyad.npls(x, [10, 20, 40], 1).predict(3 * x[:1]).round(6)
    array([30.])
    """
    x, labels = predictors(x, mask, "x")
    (y, names), count, cells = responses(y, x, labels), x.shape[0], math.prod(x.shape[1:])
    most, sets = min(count - 1, cells), np.ones((1, count), bool)
    if is_chosen := rank is None or isinstance(rank, Iterable):
        dealt = dealt_into_folds(groups, folds, count, labels, checks.generator(seed))
        sets = np.concat([sets, dealt != np.unique(dealt)[:, None]])
        ranks = checks.rank_list(
            range(1, max(min(_USUAL_RANKS, most), 1) + 1) if rank is None else rank
        )
    else:
        ranks = [checks.whole_number(rank, "rank")]
    if ranks[-1] > most:
        raise ValueError(
            f"rank={ranks[-1]} is too high for {count} sample(s) of {cells} feature(s), "
            f"which have room for {most}."
        )
    numbers = 4 * len(sets) * (cells * math.prod(y.shape[1:]) + count * ranks[-1])
    check_memory(numbers * precision(x).host.itemsize, f"folds={folds}", "Use fewer folds.")
    home = Placement.of(x)
    if belongs_on_host(x, 1, count * cells):
        x, y = read(x), read(y)
    with backend_of(x).precision(x), np.errstate(all="ignore"):
        model = _fitted(x, y, send(sets.astype(precision(x).host), x), ranks, is_chosen)
    model = model._placed(home)
    return model._with(
        labels=labels and Labels((*labels.names, "response"), (*labels.indexes, names))
    )


def _fitted(x: Array, y: Array, sets: Array, ranks: list[int], is_chosen: bool) -> NPLS:
    xp, samples = namespace(x), Samples.of(x)
    # Centred and scaled, values lose no digits to their mean, and their squares cannot overflow.
    x_mean, y_mean = samples.means(sets[:1, :] / x.shape[0]), xp.mean(y, axis=0)
    values = samples.values - (x_mean if samples.seen is None else samples.seen * x_mean)
    targets = xp.reshape(y - y_mean, (y.shape[0], -1)).mT
    x_unit, y_unit = (
        xp.maximum(xp.max(a), -xp.min(a)) + precision(a).tiny for a in (values, targets)
    )
    values /= x_unit
    found = components(samples._replace(values=values), targets / y_unit, sets, ranks[-1])
    errors = y_unit * xp.sqrt(found.held_out / math.prod(y.shape))
    rank = ranks[int(np.argmin(read(errors)[np.array(ranks) - 1]))]
    slopes = found.mixing[:rank, :rank].mT @ found.gains[:rank, :] * (y_unit / x_unit)
    scores, *weights = (rows[:rank, :].mT for rows in found.factors)
    if samples.seen is not None:  # so that a cell which no sample had is left out of new ones
        x_mean = xp.where(xp.any(samples.seen > 0, axis=0), x_mean, xp.nan)
    return NPLS._of(
        slopes=xp.reshape(slopes, (rank, *y.shape[1:])),
        factors=(scores * x_unit, *weights),
        x_mean=xp.reshape(x_mean, samples.shape),
        y_mean=xp.asarray(y_mean),
        held_out_errors=errors if is_chosen else None,
    )
