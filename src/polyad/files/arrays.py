"""Files of named arrays: NumPy, MATLAB, HDF5, NetCDF and Zarr."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polyad.backend import Array
from polyad.files.source import Source, labelled
from polyad.inputs.chunked import as_dask
from polyad.inputs.packing import ATTRIBUTES, Packing, packing_of, storage_fill, unpacked
from polyad.system import extras
from polyad.system.memory import check_memory

_LARGE = 2**29  # bytes, from which an array is left on disk by default
_FEWEST_LABELS = 6  # in a vector that is taken for an axis by its length and order alone
_DECODERS = "mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"


def from_npy(source: Source) -> Any:
    """The one array of a .npy file."""
    return _from_named({"array": np.lib.format.open_memmap(source.path.resolve(), "r")}, source)


def from_npz(source: Source) -> Any:
    """An array of a .npz file. Pickled members are never opened."""
    with zipfile.ZipFile(source.path) as archive:
        check_memory(sum(member.file_size for member in archive.infolist()), str(source.path))
        if "polyad_format.npy" in archive.namelist():
            raise source.error("it is a saved model, not data. Open it with polyad.load.")
        arrays = {}
        for name in archive.namelist():
            if name.endswith(".npy") and b"|O" not in archive.open(name).read(128).split(b"}")[0]:
                arrays[name[:-4]] = np.lib.format.read_array(archive.open(name), allow_pickle=False)
    return _from_named(arrays, source)


def from_mat(source: Source) -> Any:
    """An array of a MATLAB file, or of a struct in it."""
    from scipy.io import loadmat, matlab

    if matlab.matfile_version(source.path)[0] == 2:  # version 7.3
        return from_hdf5(source, is_matlab=True)
    return _from_named(dict(_flattened(loadmat(source.path, struct_as_record=False))), source)


def from_hdf5(source: Source, is_matlab: bool = False) -> Any:
    """A dataset of an HDF5 file. MATLAB writes its axes in reverse."""
    arrays = _datasets(source)
    if any("DIMENSION_LIST" in array.attrs for array in arrays.values()):
        is_netcdf = any("_NCProperties" in array.file.attrs for array in arrays.values())
        groups = _raw_groups(source, engine="h5netcdf", phony_dims="sort")
        return _from_groups(groups, arrays, source, is_netcdf)
    return _from_named({n: _Reversed(a) if is_matlab else a for n, a in arrays.items()}, source)


def from_zarr(source: Source) -> Any:
    """A Zarr array, or one of a group."""
    zarr = extras.need("zarr", "files")
    root = zarr.open(source.path.resolve(), mode="r")
    if isinstance(root, zarr.Array):
        return _from_named({"array": root}, source)
    arrays = {name: a for name, a in root.members(max_depth=None) if isinstance(a, zarr.Array)}
    if all(_zarr_names(array) or not array.shape for array in arrays.values()):
        groups = _raw_groups(source, engine="zarr", consolidated=False)
        for group, dataset in groups.items():
            for name, variable in dataset.variables.items():
                if storage_fill(arrays[f"{group}/{name}".strip("/")]) == 0:
                    variable.attrs.pop("_FillValue", None)  # which xarray made of Zarr's default
        return _from_groups(groups, arrays, source, is_netcdf=False)
    return _from_named(arrays, source)


def from_netcdf(source: Source) -> Any:
    """A variable of a NetCDF file."""
    if np.fromfile(source.path, "S3", 1).tobytes() != b"CDF":
        groups = _raw_groups(source, engine="h5netcdf")
        return _from_groups(groups, _datasets(source), source, is_netcdf=True)
    xr = extras.need("xarray", "files")
    classic = xr.open_dataset(source.path, engine="scipy", decode_cf=False)
    return _from_groups({"/": classic}, {}, source, is_netcdf=True)


def _datasets(source: Source) -> dict[str, Any]:
    h5py, arrays = extras.need("h5py", "files"), {}

    def visit(name: str, item: Any) -> None:
        is_text = item.attrs.get("MATLAB_class") == b"char"
        if isinstance(item, h5py.Dataset) and item.shape and not (name.startswith("#") or is_text):
            arrays[name] = item

    h5py.File(source.path.resolve()).visititems(visit)  # which closes once no dataset is in use
    return arrays


def _raw_groups(source: Source, **options: Any) -> Any:
    options |= dict.fromkeys(_DECODERS, False)  # `open_groups` does not heed `decode_cf`
    return extras.need("xarray", "files").open_groups(source.path, **options)


def _from_groups(groups: Any, stored: Mapping[str, Any], source: Source, is_netcdf: bool) -> Any:
    """A variable of a file that names its dimensions, with the coordinates that xarray decodes.

    `stored` has the HDF5 or Zarr arrays behind the variables.
    """
    try:
        arrays, raws = {}, {}
        for group, dataset in groups.items():
            for name, array in extras.need("xarray", "files").decode_cf(dataset).data_vars.items():
                path = f"{group}/{name}".strip("/")
                arrays[path], raws[path] = array, dataset.variables[name]
        path = _tensor_among(arrays, source)
        array = arrays[path]
        raw = array.variable if array.dtype == bool else raws[path]
        fill = storage_fill(stored[path]) if path in stored else None
        values = _loaded(raw, source, raw.encoding.get("chunksizes") or raw.encoding.get("chunks"))
        values = unpacked(values, Packing.declared(raw.dtype, raw.attrs, fill, is_netcdf))
        array = array.copy(data=values.astype(values.dtype.newbyteorder("="), copy=False))
        array.attrs = {name: each for name, each in array.attrs.items() if name not in ATTRIBUTES}
        array.encoding = {}  # an integer type, say, could not be written again with the new NaN
        return array.assign_coords({name: each.load() for name, each in array.coords.items()})
    finally:
        for dataset in groups.values():
            dataset.close()


class _Reversed:
    """A MATLAB 7.3 array, read only when it is needed."""

    def __init__(self, stored: Array) -> None:
        self.stored, self.is_complex = stored, stored.dtype.names == ("real", "imag")
        self.dtype = np.result_type(stored.dtype[0], 1j) if self.is_complex else stored.dtype
        is_vector = len(stored.shape) == 2 and 1 in stored.shape
        self.shape = (stored.size,) if is_vector else stored.shape[::-1]

    def __getitem__(self, _: object) -> Array:
        return self._turned(self.stored[...])

    def lazy(self) -> Array:
        return self._turned(as_dask(self.stored))

    def _turned(self, values: Array) -> Array:
        values = values["real"] + 1j * values["imag"] if self.is_complex else values
        return values.T.reshape(self.shape)


def _zarr_names(array: Array) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def _flattened(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """MATLAB's arrays with all their axes, but for rows and columns, which become vectors."""
    for name, item in struct.items():
        while _is_cell(item) and item.size == 1 and not _is_text(item.item()):
            item = item.item()
        if hasattr(item, "_fieldnames"):
            yield from _flattened(vars(item), f"{prefix}{name}/")
        elif isinstance(item, np.ndarray):
            item = np.frompyfunc(_label, 1, 1)(item) if _is_cell(item) else item
            yield prefix + name, item.ravel() if item.ndim == 2 and 1 in item.shape else item


def _is_cell(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == object


def _is_text(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "U"


def _label(member: Any) -> Any:
    """What a member of a cell array holds, if that is one number or one text."""
    return member.item() if isinstance(member, np.ndarray) and member.size == 1 else ""


def _tensor_among(arrays: Mapping[str, Any], source: Source) -> str:
    """The name of the array that is meant. A matrix beside a tensor is taken to describe it."""
    numeric = {n: a for n, a in arrays.items() if a.dtype.kind in "biufc" and len(a.shape) > 1}
    tensors = {name: a for name, a in numeric.items() if len(a.shape) > 2} or numeric
    return source.chosen({n: f" {a.shape}" for n, a in tensors.items()}, "array", list(numeric))


def _from_named(arrays: Mapping[str, Any], source: Source) -> Any:
    """The tensor, labelled by a list called ``dims`` and the vectors that it names.

    Without that list, a vector labels an axis if it rises or falls, and is alone in its length.
    """
    name = _tensor_among(arrays, source)
    shape, folder = arrays[name].shape, name[: name.rfind("/") + 1]
    beside = {key.removeprefix(folder): a for key, a in arrays.items() if key.startswith(folder)}
    lengths = {key: array.shape[0] for key, array in beside.items() if len(array.shape) == 1}
    vectors = {key: _vector(beside[key]) for key, n in lengths.items() if n in (*shape, len(shape))}
    names = [str(each).strip() for each in vectors.pop("dims", ())]
    if len(set(names)) != len(shape):
        names = [_axis_name(axis, shape, vectors) for axis in range(len(shape))]
    for mode, size in zip(names, shape, strict=True):
        if (count := lengths.get(mode, size)) != size:
            raise source.error(f"the axis {mode!r} is ragged: {count} labels for {size} entries.")
    indexes = [vectors.get(mode) for mode in names]
    values = unpacked(_loaded(arrays[name], source), packing_of(arrays[name]))
    return labelled(values, names, indexes, name.removeprefix(folder))


def _vector(array: Array) -> np.ndarray:
    values = np.asarray(array[...])
    if values.dtype.kind in "OST":
        return np.array([v.decode() if isinstance(v, bytes) else str(v) for v in values.tolist()])
    return values.astype(values.dtype.newbyteorder("="))


def _axis_name(axis: int, shape: tuple[int, ...], vectors: dict[str, np.ndarray]) -> str:
    size = shape[axis]
    numeric = {n: v for n, v in vectors.items() if len(v) == size and v.dtype.kind in "iuf"}
    fitting = [n for n, v in numeric.items() if all(v[1:] > v[:-1]) or all(v[1:] < v[:-1])]
    is_clear = size >= _FEWEST_LABELS and len(fitting) == shape.count(size) == 1
    return fitting[0] if is_clear else f"mode {axis}"


def _loaded(array: Array, source: Source, own: tuple[int, ...] | None = None) -> Array:
    """The values, or if they are large a Dask array that reads them. `own` are its chunks."""
    size = math.prod(array.shape) * array.dtype.itemsize
    is_lazy = size >= _LARGE if source.chunked is None else source.chunked
    if is_lazy and type(array) is not np.ndarray:
        return array.lazy() if isinstance(array, _Reversed) else as_dask(array, own)
    check_memory(size, f"{source.path}: {array.shape}")
    return np.array(array[...]) if isinstance(array, np.memmap) else np.asarray(array[...])
