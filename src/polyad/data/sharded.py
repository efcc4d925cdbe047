"""Tensors that are split over several devices. Each shard answers as a dense tensor.

Only arrays of the data's own shape are split, and every device has a copy of all else. Like sparse
and chunked data, these are never unfolded, since the Gram matrix of a split mode joins all shards.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Self, cast

from polyad.backend import Along, Array, Mesh, backend_of, map_arrays, namespace
from polyad.data.dense import Block, Dense, WeightedDense
from polyad.data.equations import Equations
from polyad.data.questions import Data, Rows


class InShards(Data):
    """What sharded data answers in the same way with weights and without."""

    kind, in_one_array = "sharded", False

    def residual(self, core: Array | None, rows: Rows) -> Array:
        return self.summed(lambda shard, *model: shard.residual(*model), core, rows, {})

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        def squares(mode: int) -> Array:
            return self.summed(lambda s, *m: s.slice_squares(*m, [mode])[0], core, rows, {1: mode})

        return list(map(squares, modes))

    def summed(self, ask: Callable[..., Array], core: Array, rows: Rows, modes: Along) -> Array:
        """The sum of ``ask(shard, core, rows)``, with the model cut to each shard.

        `modes` gives the mode of each axis of the result that runs along one.
        """
        axes, cells = self.axes, self._whole([None] * len(self.axes))
        parts: list[tuple[Array, Along]] = [(self.like, cells), (self.weights, cells)]
        parts += [(core, self._whole(rows)), *((r, {2: m}) for m, r in enumerate(rows))]
        is_given = [array is not None for array, _ in parts]

        def answer(*shards: Array) -> Array:
            given = iter(shards)
            values, weights, core, *rows = (next(given) if has else None for has in is_given)
            unused = namespace(values).ones(len(shards[0]), dtype=shards[0].real.dtype)
            return ask(Dense(values, axes, unused).with_values(values, weights), core, rows)

        def placed(modes: Along, has_batch: bool) -> Along:
            batch = {0: 0} if has_batch else {}
            return batch | {own: axes[mode] + 1 for own, mode in modes.items()}

        arrays = [array for array, _ in parts if array is not None]
        along = [placed(own, array.shape[0] > 1) for array, own in parts if array is not None]
        return _mesh(self).by_shard(answer, arrays, along, placed(modes, True))

    def _whole(self, rows: Rows) -> Along:
        """The axes of a core or a projection that are as long as the data's, and their modes."""
        return {self.axes[mode] + 1: mode for mode, each in enumerate(rows) if each is None}


class Sharded(InShards, Dense):
    """Its `values` are one array ``(batch, *sizes)``, of which each device holds a part."""

    all_but_one = Data.all_but_one

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        # Modes share no pass, since the partial product between them is far larger than a factor.
        def mttkrp(mode: int) -> Array:
            def ask(shard: Dense, core: None, rows: Rows) -> Array:
                return next(shard.mttkrps(rows.__getitem__, [mode]))

            rows = [None if other == mode else factor(other) for other in range(len(self.axes))]
            return self.summed(ask, None, rows, {2: mode})

        return map(mttkrp, modes)

    def projection(self, bases: Rows) -> Array:
        return self.summed(lambda s, _, b: s.projection(b), None, bases, self._whole(bases))

    def project(self, bases: Rows) -> Dense:
        is_whole = all(basis is None for basis in bases)
        return self if is_whole else Dense(*super().project(bases))

    def with_values(self, values: Array, weights: Array | None = None) -> Data:
        return sharded(super().with_values(values, weights))

    def model_values(self, core: Array | None, rows: Rows) -> Array:
        every = self._whole([None] * len(rows))
        return self.summed(lambda shard, *model: shard.model_values(*model), core, rows, every)

    def slice_sums(self, values: Array, mode: int) -> Array:
        held = self._replace(values=values)
        return held.summed(lambda s, *_: s.slice_sums(s.values, mode), None, (), {1: mode})

    def blocks(self, core: Array | None, rows: Rows) -> Iterator[Block]:
        yield Block(self.model_values(core, rows), 0, slice(None))


class WeightedShards(InShards, WeightedDense):
    """Its `target` and `mask` are split alike."""

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        def grams(shard: Data, core: Array, bases: Rows) -> Array:
            return shard.tucker_equations(core, bases, mode, None).gram

        plain = self.target.tucker_equations(core, bases, mode, partial)
        return Equations(self.summed(grams, core, bases, {1: mode}), plain.rhs, plain.gram)

    def core_operator(self, bases: Rows) -> Callable[[Array], Array]:
        whole = self._whole(bases)
        return lambda core: self.summed(lambda s, c, b: s.core_operator(b)(c), core, bases, whole)

    def unweighted(self) -> Self:
        return cast("Self", sharded(super().unweighted()))


def sharded(data: Data) -> Data:
    """Dense `data`, whose arrays are split over several devices, as data that keeps them so."""
    replicated = _mesh(data).replicated  # for the norms, which are split if the batch is
    data = map_arrays(lambda part: replicated(part) if len(part.shape) == 1 else part, data)
    if isinstance(data, WeightedDense):
        return WeightedShards(Sharded(*data.target), Sharded(*data.mask), *data[2:])
    assert isinstance(data, Dense)
    return Sharded(*data)


def _mesh(data: Data) -> Mesh:
    mesh = backend_of(data.like).mesh
    assert mesh is not None
    return mesh
