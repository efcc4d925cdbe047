"""Which products to form for a sequence of MTTKRPs, worked out from shapes alone.

A *pass* reads the whole tensor once: it contracts a run of neighbouring axes with their factors
in one matrix product. Its result serves every following MTTKRP until one of the contracted
factors is itself updated. Over two sweeps of an order-3 tensor, three passes serve all six.
"""

import functools
import itertools
import math
from typing import NamedTuple

from polyad.backend import Costs


class Pass(NamedTuple):
    """Contract the axes ``[start, stop)``, and get from that the MTTKRP of each axis served."""

    start: int
    stop: int
    serves: tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def plan_passes(
    shape: tuple[int, ...], axes: tuple[int, ...], columns: int, inner_runs: bool, costs: Costs
) -> tuple[Pass, ...]:
    """The cheapest passes that give the MTTKRPs of `axes`, in that order.

    `columns` counts the components of all starts. Without `inner_runs`, every run touches an
    end of the tensor.
    """
    order = len(shape)
    spans = itertools.combinations(range(order + 1), 2)
    runs = [(start, stop) for start, stop in spans if inner_runs or start == 0 or stop == order]
    # cheapest[k] holds the cost and the passes that serve axes[k:].
    cheapest: dict[int, tuple[float, tuple[Pass, ...]]] = {len(axes): (0.0, ())}
    for first in reversed(range(len(axes))):
        options = []
        for start, stop in runs:
            for end in range(first + 1, len(axes) + 1):
                if start <= axes[end - 1] < stop:
                    break
                step = Pass(start, stop, axes[first:end])
                cost, rest = cheapest[end]
                options.append((cost + _nanoseconds(shape, step, columns, costs), (step, *rest)))
        cheapest[first] = min(options)
    return cheapest[0][1]


def _nanoseconds(shape: tuple[int, ...], step: Pass, columns: int, costs: Costs) -> float:
    """A rough time, whose coefficients were fitted to a CPU's and scale with the `costs`."""
    cells, within = math.prod(shape), math.prod(shape[step.start : step.stop])
    before, after = math.prod(shape[: step.start]), math.prod(shape[step.stop :])
    merged, kept = step.stop - step.start, len(shape) - (step.stop - step.start)
    write, launch = costs.cell / 0.36, costs.launch
    product = costs.of_pass(cells, columns) + 2.5 * launch
    if before > 1 and after > 1:
        product = product * (1.2 + 8 / after) + 300 * write * before
    khatri_rao = 2 * write * columns * within * (merged > 1) + launch * (merged - 1)
    partial = write * columns * before * after
    finish = (partial / 2 + 100 * write * columns + launch) * (kept > 1) + launch * (kept - 1)
    return product + khatri_rao + partial + finish * len(step.serves)
