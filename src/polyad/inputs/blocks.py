"""Tensors that share modes: naming those, and giving each the same entries in every block."""

import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, map_arrays, namespace, sent
from polyad.inputs.arrays import as_floating, without_gradient
from polyad.inputs.labels import Labels, aligned, is_numbered, strip
from polyad.inputs.losses import as_loss
from polyad.inputs.opening import kind_of, opened
from polyad.inputs.options import Options
from polyad.inputs.tensor import Tensor, needs_dense
from polyad.kernels.arrays import precision
from polyad.losses.loss import BuiltIn
from polyad.system import extras

Ties = tuple[tuple[int, ...], ...]
"""For each block, the numbers of its modes among all."""

_LETTERS = "ijklmnopqrstuvwxyzabcdefgh" + string.ascii_uppercase
_BY_BLOCK = "mask", "cell_weights", "absent", "loss"


class OpenedBlocks(NamedTuple):
    """Blocks that are ready to fit, all in one place and dtype.

    A block with no mode of its own has a last one of length 1, to hold its weights. That is in its
    tensor, but not in `ties`.
    """

    keys: tuple[Any, ...]
    """Their names, or numbers."""
    tensors: tuple[Tensor, ...]
    losses: tuple[BuiltIn, ...]
    ties: Ties
    names: tuple[Any, ...]
    """Those of the modes."""
    sizes: tuple[int, ...]
    labels: Labels | None


def by_name(blocks: object, name: str = "blocks") -> dict[Any, ArrayLike]:
    """A list or dict of blocks as a dict."""
    if not isinstance(blocks, list | tuple | Mapping):
        raise TypeError(f"{name} must be a list or dict of tensors, not {type(blocks).__name__}.")
    named = blocks.items() if isinstance(blocks, Mapping) else enumerate(blocks)
    return {key: x.to_frame() if _is_column(x) else x for key, x in named}


def _is_column(x: Any) -> bool:
    return extras.is_instance(x, "pandas", "Series") and x.index.nlevels == 1


def for_each(value: Any, keys: Sequence[Any], name: str, default: Any = None) -> list[Any]:
    """An option as a value for each block, from a dict, a list, or a word or object for all."""
    if isinstance(value, Mapping):
        if unknown := [key for key in value if key not in keys]:
            raise ValueError(
                f"{name} names the block {unknown[0]!r}, which is not one of {list(keys)}."
            )
        value = [value.get(key) for key in keys]
    elif not isinstance(value, list | tuple):
        if hasattr(value, "shape"):
            raise TypeError(f"{name} must be a list or dict with an entry for each block.")
        value = [value] * len(keys)
    if len(value) != len(keys):
        raise ValueError(f"{name} has {len(value)} entries, but there are {len(keys)} blocks.")
    return [default if each is None else each for each in value]


def mode_names(blocks: Mapping[Any, ArrayLike], modes: Any) -> list[tuple[Any, ...]]:
    """Those of each block: as given, or from its labels, or else letters that share mode 0."""
    stripped = [strip(x) for x in blocks.values()]
    orders, letters = [len(np.shape(values)) for values, _ in stripped], iter(_LETTERS[1:])
    if modes is not None:
        names = [tuple(own or ()) for own in for_each(modes, list(blocks), "modes")]
    elif all(labels for _, labels in stripped):
        # Tables whose columns have no name do not share them.
        names = [
            tuple(f"columns of {key}" if name == "columns" else name for name in labels.names)
            for key, (_, labels) in zip(blocks, stripped, strict=True)
            if labels
        ]
    else:
        names = [(_LETTERS[0], *(next(letters) for _ in range(order - 1))) for order in orders]
    for key, own, order in zip(blocks, names, orders, strict=True):
        if len(own) != order or len(set(own)) != order:
            raise ValueError(
                f"Block {key!r} has {order} modes, and needs a distinct name for each, not {own}."
            )
    joined = set(names[0])
    for _ in names:
        joined.update(*(own for own in names if joined & set(own)))
    for key, own in zip(blocks, names, strict=True):
        if not joined & set(own):
            raise ValueError(
                f"Block {key!r} has the modes {own}, and shares none of {names[0]}. "
                "Rename them, or give modes."
            )
    return names


@contextmanager
def opened_blocks(
    blocks: Mapping[Any, ArrayLike],
    names: Sequence[tuple[Any, ...]],
    options: Options,
    holders: Sequence[bool],
    known: Mapping[Any, Any] | None = None,
    beside: Array = None,
) -> Iterator[OpenedBlocks]:
    """Check and place the blocks. Those that are `holders` get a last mode of length 1.

    A model's `known` indexes are those to which its modes are matched.
    """
    keys, stripped = list(blocks), [strip(x) for x in blocks.values()]
    every = tuple(dict.fromkeys(name for own in names for name in own))
    indexes = {}
    for name in every:
        places = [(k, own.index(name)) for k, own in enumerate(names) if name in own]
        found = {keys[k]: _index(*stripped[k], axis) for k, axis in places}
        wanted = (known or {}).get(name)
        others = [*found.values(), *([] if wanted is None else [wanted])]
        found = {key: _as_given(index, others) for key, index in found.items()}
        indexes[name] = _joined(name, found, wanted)
    asked = {n: for_each(getattr(options, n), keys, n, getattr(Options, n)) for n in _BY_BLOCK}
    with ExitStack() as stack:
        tensors = []
        for k, (values, labels) in enumerate(stripped):
            own = {n: each[k] for n, each in asked.items()}
            if (kind := kind_of(values, must_be_dense=True)) not in ("dense", "sparse"):
                raise needs_dense("coupled", kind)
            own |= {n: aligned(own[n], labels, n)[0] for n in _BY_BLOCK[:2]}
            values = without_gradient(values)
            if labels:
                wanted = [indexes[name] for name in names[k]]
                values, own["mask"], own["cell_weights"] = _reindexed(values, own, labels, wanted)
            if holders[k]:
                own |= {n: _with_last_mode(own[n]) for n in _BY_BLOCK[:2]}
                values = _with_last_mode(values)
            with about_block(keys[k]):
                tensors.append(
                    stack.enter_context(opened(values, replace(options, **own), beside=beside))
                )
        sizes = tuple(len(index) for index in indexes.values())
        labels = None
        if any(own for _, own in stripped):
            labels = Labels(every, tuple(extras.pandas().Index(i) for i in indexes.values()))
        ties = tuple(tuple(map(every.index, own)) for own in names)
        losses = tuple(map(as_loss, asked["loss"]))
        yield OpenedBlocks(tuple(keys), _alike(tensors), losses, ties, every, sizes, labels)


@contextmanager
def about_block(key: object) -> Iterator[None]:
    """Name the block in any refusal."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In block {key!r}: {error}") from error


def _index(values: ArrayLike, labels: Labels | None, axis: int) -> Any:
    """The labels of an axis, or a range if it has none."""
    return labels.indexes[axis] if labels else range(np.shape(values)[axis])


def _as_given(index: Any, others: Sequence[Any]) -> Any:
    """A default index as a range, unless the others have numbers that it could be matched with."""
    has_numbers = any(not is_numbered(each) and each.dtype.kind in "iu" for each in others)
    return range(len(index)) if is_numbered(index) and not has_numbers else index


def _joined(name: object, found: Mapping[Any, Any], known: Any) -> Any:
    """All the entries of a mode, in the order in which they first come."""
    sizes = {key: len(index) for key, index in found.items()}
    first, *others = [i for i in found.values() if not isinstance(i, range)] or [None]
    if first is None or len(others) + 1 < len(found):
        if len({*sizes.values(), *([] if known is None else [len(known)])}) > 1:
            model = "" if known is None else f", and {len(known)} in the model"
            raise ValueError(
                f"Mode {name!r} has these sizes: {sizes}{model}. To join blocks that lack some "
                "entries, give them all labels."
            )
        if first is None:
            return range(max(sizes.values())) if known is None else known
    if known is not None:
        if isinstance(known, range):
            return _joined(name, {key: range(size) for key, size in sizes.items()}, known)
        if not all(known.isin(i).any() for i in (first, *others)):
            raise ValueError(f"Mode {name!r} has none of the model's labels.")
        return known
    for other in others:
        if not other.equals(first):
            if not (first.is_unique and other.is_unique):
                raise ValueError(f"Mode {name!r} repeats a label, so its blocks cannot be matched.")
            if not other.isin(first).any():
                raise ValueError(
                    f"The blocks have no label of mode {name!r} in common: "
                    f"one has {first[0]!r}, and another {other[0]!r}."
                )
            first = first.append(other[~other.isin(first)])
    if len(others) + 1 < len(found) and len(first) > min(sizes.values()):
        raise ValueError(
            f"Some blocks differ in their labels of mode {name!r}, and some have none."
        )
    return first


def _reindexed(
    values: ArrayLike, cells: Mapping[str, Any], labels: Labels, wanted: Sequence[Any]
) -> list[ArrayLike]:
    """A labelled block, its mask and its weights. Entries that it lacks are missing."""
    arrays = [values, cells["mask"], cells["cell_weights"]]
    for axis, index in enumerate(wanted):
        own = _as_given(labels.indexes[axis], [index])
        if isinstance(own, range) or isinstance(index, range) or own.equals(index):
            continue
        places, shape = own.get_indexer(index), np.shape(arrays[0])
        arrays[0] = as_floating(np.asarray(arrays[0]), "A block")
        arrays = [
            a if a is None else np.take(np.broadcast_to(a, shape), places, axis) for a in arrays
        ]
        np.moveaxis(arrays[0], axis, 0)[places < 0] = np.nan
    return arrays


def _with_last_mode(x: ArrayLike) -> ArrayLike:
    if hasattr(x, "tocoo"):
        return x.tocoo().reshape((*x.shape, 1))
    return x if x is None else (x if hasattr(x, "shape") else np.asarray(x))[..., None]


def _alike(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """All beside any that is on a device, and in the widest dtype."""
    likes = [tensor.data.like for tensor in tensors]
    leader = next((like for like in likes if not isinstance(like, np.ndarray)), likes[0])
    if len({precision(like).is_complex for like in likes}) > 1:
        raise ValueError("Some blocks are complex and some real. Make them all complex.")
    xp, is_double = namespace(leader), any(precision(like).is_double for like in likes)
    destinations = [t.scaling.destination for t in tensors if isinstance(leader, np.ndarray)]
    destination = next(filter(None, destinations), None)

    def placed(array: Array) -> Array:
        array = sent(array, leader) if backend_of(array) is not backend_of(leader) else array
        wider = {xp.float32: xp.float64, xp.complex64: xp.complex128} if is_double else {}
        return next((xp.astype(array, b) for a, b in wider.items() if array.dtype == a), array)

    moved = (map_arrays(placed, tensor._replace(labels=None, recorded=())) for tensor in tensors)
    return tuple(t._replace(scaling=t.scaling._replace(destination=destination)) for t in moved)
