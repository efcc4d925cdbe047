"""The model of coupled tensors."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polyad.backend import Array, ArrayLike, read
from polyad.inputs.arrays import together
from polyad.inputs.labels import Labels
from polyad.inputs.losses import as_loss
from polyad.losses.loss import Loss
from polyad.models.cp import CP
from polyad.models.model import Model
from polyad.models.new_blocks import block_scores
from polyad.models.stored_options import Own, decoded_loss, encoded_loss
from polyad.system import extras
from polyad.system.checks import Mode


@dataclass(frozen=True)
class Member:
    """What a coupled model knows of one block.

    Attributes
    ----------
    modes
        The names of its modes.
    null
        The loss of its null model, in the user's units, by which its own was divided.
    noise
        The share of that which is left in each cell.
    """

    name: Any
    modes: tuple[Any, ...]
    loss: Loss
    absent: str | None
    null: float
    noise: float
    relative_error: float
    deviance: float | None


class Blocks(tuple[CP, ...]):
    """CP models, by number or by name."""

    names: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or key not in self.names:
            if isinstance(key, str):
                raise KeyError(f"There is no block {key!r}, only {list(self.names)}.")
            return super().__getitem__(key)
        return super().__getitem__(self.names.index(key))


@dataclass(frozen=True, eq=False, repr=False)
class Coupled(Model):
    """CP models that share factors, as `polyad.coupled` fits them.

    It unpacks as ``weights, factors``.

    Attributes
    ----------
    weights : array (blocks, rank)
    factors : sequence of arrays (size, rank)
        One for each of the modes in `names`.
    shares : array (blocks, rank)
        Each component's sum of squares, as a share of the block's on its observed cells.
    """

    weights: Array
    factors: Sequence[Array]
    shares: Array
    members: tuple[Member, ...]

    name, _parts = "Coupled", ("weights", "factors", "shares")

    def _checked_parts(self) -> dict[str, Array]:
        named = {f"factors[{mode}]": factor for mode, factor in enumerate(self.factors)}
        weights, shares, *factors = together(
            {"weights": self.weights, "shares": self.shares} | named
        )
        if len(factors) != len(self.names) or weights.shape[0] != len(self.members):
            raise ValueError(
                "A coupled model needs a factor for each mode, and weights for each block."
            )
        CP(weights[0, :], factors)  # checks the ranks
        return {"weights": weights, "factors": tuple(factors), "shares": shares}

    def __len__(self) -> int:
        return 2

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.weights.shape[1])

    @property
    def names(self) -> tuple[Any, ...]:
        """The names or letters of all modes."""
        return tuple(dict.fromkeys(name for member in self.members for name in member.modes))

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each of those."""
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def n_parameters(self) -> int:
        """The entries of the factors."""
        return self.rank * sum(self.shape)

    @property
    def compression_ratio(self) -> float:
        """The cells of all blocks per parameter."""
        return sum(math.prod(block.shape) for block in self.blocks) / self.n_parameters

    @functools.cached_property
    def blocks(self) -> Blocks:
        """Each block's CP model, by number or by name. They cover any entries that it lacks."""
        blocks = Blocks(map(self._block, range(len(self.members))))
        blocks.names = tuple(member.name for member in self.members)
        return blocks

    def transform(
        self,
        new: Mapping[Any, ArrayLike] | Sequence[ArrayLike],
        mode: Mode = 0,
        *,
        mask: Any = None,
        cell_weights: Any = None,
    ) -> Array:
        """The scores of new samples, on the scale of ``factors[mode]``, from any of the blocks.

        `new` is a dict by name or number, or a list with None for the blocks that were not
        measured. A component that those given do not hold scores about zero. Labelled blocks give
        a DataFrame.
        """
        return block_scores(self, new, mode, mask, cell_weights)

    def summary(self) -> dict[str, str]:
        """The model in a few facts, as notebooks and reports show it."""
        facts = super().summary()
        for member, block in zip(self.members, self.blocks, strict=True):
            size = " × ".join(map(str, block.shape))
            facts[f"block {member.name}"] = f"{size}, relative error {member.relative_error:.4g}"
        return facts

    def _block(self, number: int) -> CP:
        member, labels = self.members[number], self.labels
        modes = list(map(self.names.index, member.modes))
        names = tuple("columns" if n == f"columns of {member.name}" else n for n in member.modes)
        facts = {"relative_error": member.relative_error, "deviance": member.deviance}
        return CP._of(
            weights=self.weights[number, :],
            factors=tuple(self.factors[mode] for mode in modes),
            info=self.info and dataclasses.replace(self.info, **facts),
            labels=labels and Labels(names, tuple(labels.indexes[mode] for mode in modes)),
            constraints=self.constraints and tuple(self.constraints[mode] for mode in modes),
            loss=member.loss,
            absent=member.absent,
        )

    def _axis_labels(self) -> Labels:
        return self.labels or Labels(self.names, Labels.numbered(self.shape).indexes)

    def _other_arrays(self) -> dict[str, Array]:
        return {"weights": self.weights}

    def _other_tables(self) -> dict[str, Any]:
        names = extras.pandas().Index([member.name for member in self.members], name="block")
        return {"shares": Labels(("block",), (names,)).frame(0, read(self.shares))}

    def _members(self) -> dict[Any, Model]:
        return dict(zip(self.blocks.names, self.blocks, strict=True))

    def _settings(self) -> Any:
        return [vars(member) | {"loss": encoded_loss(member.loss)} for member in self.members]

    @classmethod
    def _from_settings(cls, settings: Any, own: Own) -> dict[str, Any]:
        changes = (
            {"modes": tuple(m["modes"]), "loss": as_loss(decoded_loss(m["loss"], own)).for_user()}
            for m in settings
        )
        return {
            "members": tuple(Member(**m | new) for m, new in zip(settings, changes, strict=True))
        }

    def _plain(self) -> Model:
        raise TypeError(
            "A coupled model is of several tensors. Use one of its blocks, as model.blocks[0]."
        )
