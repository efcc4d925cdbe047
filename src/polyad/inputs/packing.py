"""What the numbers in a NetCDF, HDF5 or Zarr array stand for, by NetCDF's attribute conventions."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array, DType
from polyad.system.extras import is_instance

ATTRIBUTES = frozenset({"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"})
ATTRIBUTES |= {"valid_range", "valid_min", "valid_max"}

# What NetCDF leaves in unwritten cells. Any value of a single byte may be data.
_BYTE_FILLS = {"i1": -127, "u1": 255}
_INTEGER_FILLS = {"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63}
_INTEGER_FILLS |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}
_FLOAT_FILL = 9.969209968386869e36

Numbers = tuple[Any, ...]


@dataclass(frozen=True)
class Packing:
    """Which stored values are missing cells, and how the others are scaled.

    Attributes
    ----------
    stored, dtype
        The type that the stored bits are meant as, and that of the unpacked values.
    fills
        Stored values that mark a missing cell.
    lows, highs
        Bounds on valid values.
    scale, offset
        One number or none.
    """

    stored: DType
    dtype: DType
    fills: Numbers
    lows: Numbers
    highs: Numbers
    scale: Numbers
    offset: Numbers

    @classmethod
    def declared(
        cls, dtype: DType, attributes: Mapping[str, Any], fill: Any, is_netcdf: bool
    ) -> "Packing | None":
        """That of an array whose unwritten cells hold `fill`. None if values are as stored."""
        if dtype.kind not in "iufc":
            return None
        stored, code = _as_signed(dtype.newbyteorder("="), attributes), dtype.str[1:]

        def numbers(value: Any) -> Numbers:
            """Those of an attribute, rounded or wrapped as the array's own were."""
            found = _numbers(value)
            if stored.kind in "fc" or (found.dtype.kind in "iu" and stored.kind != dtype.kind):
                with np.errstate(over="ignore"):
                    found = found.astype(stored)
            return tuple(found[found == found])

        fills = [attributes.get("_FillValue"), attributes.get("missing_value")]
        if fill and not (is_netcdf and fill == _BYTE_FILLS.get(code)):
            fills.append(fill)
        if code in ("f4", "f8"):  # which no measurement hits, so it holds in converted files too
            fills.append(_FLOAT_FILL)
        elif is_netcdf and "_FillValue" not in attributes:
            fills.append(_INTEGER_FILLS.get(code))
        ends = numbers(attributes.get("valid_range"))
        lows = ends[:1] if len(ends) == 2 else numbers(attributes.get("valid_min"))
        highs = ends[1:] if len(ends) == 2 else numbers(attributes.get("valid_max"))
        scale, offset = (tuple(_numbers(attributes.get(n))) for n in ("scale_factor", "add_offset"))
        rules = tuple({n for each in fills for n in numbers(each)}), lows, highs, scale, offset
        if not any(rules):
            return cls(stored, stored, *rules) if stored.kind != dtype.kind else None
        least = np.float32 if scale or offset or stored.kind in "fc" else np.float64
        return cls(stored, np.result_type(stored, least, *scale, *offset), *rules)

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """The values that a block stands for, with NaN in missing cells."""
        values = block = block.astype(self.stored, copy=False)
        for scale in self.scale:
            values = np.multiply(values, scale, dtype=self.dtype)
        for offset in self.offset:
            values = np.add(values, offset, dtype=self.dtype)
        missing = np.zeros(block.shape, bool)
        for fill in self.fills:
            missing |= block == fill
        for bounds, beyond in (self.lows, np.less), (self.highs, np.greater):
            for bound in bounds:
                # Bounds on packed integers should be packed too. Floating ones are not.
                is_unpacked = bound.dtype.kind == "f" and self.stored.kind in "iu"
                missing |= beyond(values if is_unpacked else block, bound)
        values = values.astype(self.dtype, copy=False)
        return np.where(missing, np.nan, values) if missing.any() else values


def packing_of(array: Any) -> Packing | None:
    """That of an HDF5 dataset or a Zarr array. Any other array holds its values as they are."""
    if is_instance(array, "h5py", "Dataset"):
        is_netcdf = "_NCProperties" in array.file.attrs
        return Packing.declared(array.dtype, array.attrs, storage_fill(array), is_netcdf)
    if not is_instance(array, "zarr", "Array"):
        return None
    attributes = dict(array.attrs)
    if isinstance(text := attributes.get("_FillValue"), str) and text.endswith("="):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(text), "<f8")  # by xarray
    return Packing.declared(array.dtype, attributes, storage_fill(array), False)


def storage_fill(array: Any) -> Any:
    """The fill value of an HDF5 or Zarr 2 array. Zarr 3's only saves space, and marks nothing."""
    if is_instance(array, "h5py", "Dataset"):
        return array.fillvalue if array.dtype.kind in "iufc" else None
    return array.fill_value if array.metadata.zarr_format == 2 else None


def unpacked(values: Array, packing: Packing | None) -> Array:
    """A NumPy or Dask array of stored values, as what they stand for."""
    if packing is None:
        return values
    if isinstance(values, np.ndarray):
        return packing(values)
    return values.map_blocks(packing, meta=np.empty((0,) * values.ndim, packing.dtype))


def _as_signed(dtype: DType, attributes: Mapping[str, Any]) -> DType:
    """Classic NetCDF has only signed integers, and says by an attribute which are not."""
    said = attributes.get("_Unsigned")
    said = said.decode() if isinstance(said, bytes) else str(said)
    kind = {"true": "u", "false": "i"}.get(said.lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _numbers(attribute: Any) -> np.ndarray:
    values = np.ravel(attribute)
    return values if values.dtype.kind in "iufc" else np.empty(0)
