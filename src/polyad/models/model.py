"""What all models have in common."""

import dataclasses
import html
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np

from polyad.backend import Array, ArrayLike, Device, Placement, backend_of, namespace, read
from polyad.backend.control import first_array, map_arrays
from polyad.backend.moving import arrays_in
from polyad.constraints.combined import Combined
from polyad.inputs.arrays import checked_indices, send_host_data
from polyad.inputs.labels import Labels
from polyad.inputs.losses import as_loss
from polyad.inputs.options import Options
from polyad.kernels.arrays import full, precision, send
from polyad.losses.gaussian import GAUSSIAN
from polyad.losses.loss import Loss
from polyad.models.export import export
from polyad.models.info import Info
from polyad.models.saving import save
from polyad.system import extras
from polyad.system.memory import check_memory
from polyad.system.paths import PathLike


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """An immutable model that unpacks into its arrays.

    Attributes
    ----------
    info
        How the fit went, or None for a model made from arrays.
    labels
        The names and coordinates of the data's axes, if it had any.
    constraints
        What was asked of each mode, if anything was.
    loss
        The loss that it was fitted under, which compares equal to its name.
    chunks, absent
        The data's chunks if it had any, and what its absent cells were if it was sparse.
    """

    _: dataclasses.KW_ONLY
    info: Info | None = None
    labels: Labels | None = None
    constraints: tuple[Combined, ...] | None = None
    loss: Loss = GAUSSIAN
    chunks: tuple[tuple[int, ...], ...] | None = None
    absent: str | None = None

    name: ClassVar[str]
    """What saved files call this kind of model."""
    has_components: ClassVar[bool] = False
    """Whether it is a weighted sum of components, each with a column in every factor."""
    has_core: ClassVar[bool] = False
    """Whether it unpacks as a core and a factor for each mode."""
    _parts: ClassVar[tuple[str, ...]]
    """The fields that hold arrays, in the order of unpacking. Saving and JAX go by this."""

    def __post_init__(self) -> None:
        vars(self).update(self._checked_parts(), loss=as_loss(self.loss).for_user())

    @abstractmethod
    def _checked_parts(self) -> dict[str, Array]:
        """The arrays that it was given, in one place and dtype, once their shapes agree."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor that is modelled, with any batch axes."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of `shape` that index separate tensors."""
        return self.shape[: -len(self.loadings())]

    @property
    def heights(self) -> tuple[int, ...]:
        """The number of rows of each slice, for a model in which those may differ."""
        return ()

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the modes, if the data had any."""
        return self.labels.names[len(self.batch_shape) :] if self.labels else ()

    def to_tensor(self, chunks: Any = None) -> Array:
        """The tensor that the model stands for, on the model's backend and device.

        For a model of chunked data, or given `chunks` such as ``"auto"``, it is a lazy Dask array.
        """
        if (chunks := self.chunks if chunks is None else chunks) is not None:
            return self._lazy(chunks)
        size = math.prod(self.shape) * precision(self._like()).host.itemsize
        advice = "Use at() for some cells, or to_tensor(chunks='auto')."
        device = backend_of(self._like()).memory(self._like())
        check_memory(size, f"A tensor of shape {self.shape}", advice, device)
        with self._precision():
            return self._whole()

    def at(self, *indices: ArrayLike) -> Array:
        """``to_tensor()[i, j, k]`` for arrays of indices, without building the tensor.

        Give an index for each mode, or one array with a row for each cell.
        """
        self._check_single("at()")
        entries, like = checked_indices(indices, self.shape), self._arrays()[-1]
        with self._precision():
            if not entries[0].size:
                return full(entries[0].shape, 0, like)
            values = self._at(tuple(send(index.ravel(), like) for index in entries))
            return namespace(like).reshape(values, entries[0].shape)

    def expected(self, *indices: ArrayLike) -> Array:
        """The data's expected values: those of `to_tensor`, or of `at` if given indices."""
        values = self.at(*indices) if indices else self.to_tensor()
        with self._precision():
            return self.loss.mean(values)

    def loadings(self) -> Sequence[Array | None]:
        """For each mode, its factor ``(size, components)``, or None if it has none."""
        factors: Sequence[Array | None] = self[1]
        return factors

    def tables(self) -> dict[str, Any]:
        """Each factor as a DataFrame, under the name of its mode or else ``"mode 0"`` and so on."""
        self._check_single("tables()")
        labels = self._axis_labels()
        return {
            str(labels.names[mode]): labels.frame(mode, read(factor))
            for mode, factor in enumerate(self.loadings())
            if factor is not None
        }

    @property
    def n_parameters(self) -> int:
        """How many numbers the model stores."""
        return sum(math.prod(array.shape) for array in self._arrays())

    @property
    def compression_ratio(self) -> float:
        """The tensor's cells per parameter."""
        return math.prod(map(float, self.shape)) / self.n_parameters

    def to(self, backend: str, device: Device = None) -> Self:
        """The same model with its arrays on another backend or device."""
        return self._placed(Placement.named(backend, device))

    def _placed(self, target: Placement) -> Self:
        def move(array: Array) -> Array:
            if Placement.of(array) == target:
                return array
            return send_host_data(np.array(backend_of(array).to_host(array)), target)

        return self._with(**{name: map_arrays(move, getattr(self, name)) for name in self._parts})

    def save(self, path: PathLike) -> None:
        """Write the model, whole, as one .npz file for `polyad.load`.

        If that fails, a file that was already there is left as it was.
        """
        save(self, path)

    def export(self, path: PathLike) -> None:
        """Write the model's numbers and labels for other programs, as .csv, .xlsx or .mat."""
        export(self, path)

    def labelled(self) -> tuple[Any, Any]:
        """The weights or core in NumPy, and each factor as a DataFrame indexed by its mode."""
        if self.labels is None or self.batch_shape:
            raise ValueError("labelled() needs a model of one xarray or pandas tensor.")
        tables = self.tables()
        head = next(map(read, self._other_arrays().values()), None)
        return head, [tables.get(str(name)) for name in self.names]

    def __iter__(self) -> Iterator[Any]:
        parts = (getattr(self, name) for name in self._parts[: len(self)])
        return (list(part) if isinstance(part, tuple) else part for part in parts)

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        sample = self._arrays()[-1]
        text = f"shape={self.shape}, {self._size()}, backend={backend_of(sample).name!r}"
        if self.info is not None and isinstance(self.info.relative_error, float):
            text += f", relative_error={self.info.relative_error:.4g}, status={self.info.status!r}"
        return f"{type(self).__name__}({text})"

    def summary(self) -> dict[str, str]:
        """The model in a few facts, as notebooks and reports show it."""
        names = self.labels.names if self.labels else [""] * len(self.shape)
        sizes = zip(names, self.shape, strict=False)
        facts = {
            "model": f"{type(self).__name__}, {self._size()}",
            "shape": " × ".join(f"{size} ({name})" if name else str(size) for name, size in sizes),
            "parameters": f"{self.n_parameters:,} ({self.compression_ratio:.3g} cells each)",
        }
        if self.info is not None and isinstance(self.info.relative_error, float):
            facts["relative error"] = f"{self.info.relative_error:.4g}"
            facts["explained variance"] = f"{self.info.explained_variance:.4%}"
            if self.info.deviance is not None:
                facts["deviance"] = f"{self.info.deviance:.6g} ({self.loss})"
            if self.info.ridge:
                facts["ridge for missing cells"] = f"{self.info.ridge:.2g}"
            facts["status"] = f"{self.info.status} after {self.info.iterations} iterations"
        return facts

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{name}</th><td style='text-align: left'>{html.escape(fact)}</td></tr>"
            for name, fact in self.summary().items()
        )
        return f"<table>{''.join(rows)}</table>"

    @classmethod
    def _of(cls, **fields: Any) -> Self:
        """A model of arrays that need no checking or placing."""
        model = object.__new__(cls)
        vars(model).update(fields)
        return model

    def _flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The fields that may hold traced arrays, and the others."""
        dynamic = (*self._parts, "info")
        static = (field.name for field in dataclasses.fields(self) if field.name not in dynamic)
        settings = tuple((name, getattr(self, name)) for name in static)
        return tuple(getattr(self, name) for name in dynamic), settings

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], dynamic: tuple[Any, ...]) -> Self:
        return cls._of(**dict(zip((*cls._parts, "info"), dynamic, strict=True)), **dict(static))

    def _with(self, **changes: Any) -> Self:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return self._of(**fields | changes)

    def _options(self, mask: ArrayLike = None, cell_weights: ArrayLike = None) -> Options:
        """Those with which to open data for this model's loss and constraints."""
        return Options(mask, cell_weights, constraints=self.constraints, loss=self.loss)

    def _size(self) -> str:
        """The rank or ranks, for `repr`."""
        name = "ranks" if hasattr(self, "ranks") else "rank"
        return f"{name}={getattr(self, name)}"

    def _plain(self) -> "Model":
        """The same tensor as a CP or a Tucker model."""
        return self

    def _flat(self) -> "Model":
        """The model of the data as it is opened: for slices, that of one below the other."""
        return self

    def _check_single(self, who: str) -> None:
        if self.batch_shape:
            raise ValueError(f"{who} needs the model of one tensor, not of a batch.")

    def _check_subtractable(self) -> None:
        if not as_loss(self.loss).models_the_mean:
            raise ValueError(
                f"Residuals of least squares cannot be used with loss={str(self.loss)!r}, whose "
                "model is on another scale than the data, as log-odds are. Use info.deviance, or "
                "compare the data with model.expected()."
            )

    def _whole(self) -> Array:
        """The tensor, in one array."""
        return self._plain()._whole()

    def _lazy(self, chunks: object) -> ArrayLike:
        """The tensor as a Dask array, whose blocks are built when they are needed."""
        da, dask = extras.need("dask.array", "dask"), extras.need("dask", "dask")
        self._check_single("chunks")
        model = self.to("numpy")._with(info=None, labels=None)
        meta = np.empty((0,) * len(self.shape), model._arrays()[-1].dtype)
        chunks = da.core.normalize_chunks(chunks, self.shape, dtype=meta.dtype)
        return da.map_blocks(_block, dask.delayed(model, traverse=False), chunks=chunks, meta=meta)

    def _part(self, cuts: tuple[slice, ...]) -> "Model":
        """The model of a block of the tensor."""
        return self._plain()._part(cuts)

    def _at(self, indices: tuple[Array, ...]) -> Array:
        """The values at cells that are given by an index ``(cells,)`` for each mode."""
        return self._plain()._at(indices)

    def _axis_labels(self) -> Labels:
        """Those of the rows of each of `loadings`, made up if the data had none."""
        return self.labels or Labels.numbered(self.shape)

    def _label_counts(self) -> tuple[int, ...]:
        return self.shape

    def _other_arrays(self) -> dict[str, Array]:
        """By name, the arrays that are not among `loadings`."""
        return {self._parts[0]: self[0]}

    def _other_tables(self) -> dict[str, Any]:
        """By name, DataFrames of what follows from its arrays and is worth exporting."""
        return {}

    def _members(self) -> dict[Any, "Model"]:
        """By name, the model of each block, if there are several."""
        return {}

    def _settings(self) -> Any:
        """Any further fields, as JSON holds them."""
        return None

    @classmethod
    def _from_settings(cls, settings: Any, own: Any) -> dict[str, Any]:
        """The way back from `_settings`, given the user's `own` objects."""
        return {}

    def _arrays(self) -> list[Array]:
        return arrays_in(tuple(getattr(self, name) for name in self._parts))

    def _like(self) -> Array:
        """An array that has the model's precision, backend and device."""
        return first_array(getattr(self, self._parts[0]))

    def _precision(self) -> AbstractContextManager[Any]:
        return backend_of(self._like()).precision(self._like())


def _block(model: Model, block_info: Any = None) -> np.ndarray:
    cuts = tuple(slice(*ends) for ends in block_info[None]["array-location"])
    return np.asarray(model._part(cuts)._whole())
