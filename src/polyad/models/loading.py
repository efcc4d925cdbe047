"""`polyad.load`."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from polyad.models import stored_labels
from polyad.models.info import Info
from polyad.models.model import Model
from polyad.models.saving import FORMAT
from polyad.models.stored_options import Own, decoded_loss, decoded_mode, numbered
from polyad.system.memory import check_memory
from polyad.system.paths import PathLike
from polyad.system.plugins import Snapshot, built_in

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def load(path: PathLike, *, own: Iterable[object] = ()) -> Any:
    """The model that `save` wrote, on the backend that is set. No pickle is ever read.

    A file holds only the name of your own `Loss` or `Constraint`. What needs it again, such as
    `transform`, takes it from `own`. Give the instances of one class in the order of their modes.
    """
    by_name = {name: each for each, name in numbered(map(Snapshot.of, own)).items()}
    with Path(path).expanduser().open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a saved polyad model: it is not an .npz file.")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                version = int(archive["polyad_format"]) if "polyad_format" in archive else None
                if version == FORMAT:
                    check_memory(sum(each.file_size for each in archive.zip.infolist()), "It")
                    return _model(archive, by_name)
        except _DAMAGE as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from error
    if version is None:
        raise ValueError(f"{path} is not a saved polyad model. To read data, use polyad.read.")
    raise ValueError(
        f"{path} has format version {version}, and this polyad reads version {FORMAT}. "
        "It was saved by a newer polyad: upgrade to open it."
    )


def _model(archive: Any, own: Own) -> Any:
    description = json.loads(archive["description"].tobytes())
    kind, lists = built_in(Model, "polyad.models")[description["model"]], description["lists"]
    parts = {name: archive[name] for name in kind._parts if name in archive}
    for name, present in lists.items():
        parts[name] = [archive[f"{name}.{k}"] if has else None for k, has in enumerate(present)]
    facts = {name[5:]: archive[name] for name in archive if name.startswith("info.")}
    labels, constraints = description["labels"], description["constraints"]
    model = kind(
        **parts,
        **kind._from_settings(description.get("settings"), own),
        info=Info(**{n: v if v.ndim else v.item() for n, v in facts.items()}) if facts else None,
        labels=labels and stored_labels.decoded(labels),
        constraints=constraints and tuple(decoded_mode(mode, own) for mode in constraints),
        loss=decoded_loss(description["loss"], own),
        absent=description["absent"],
        chunks=description["chunks"] and tuple(map(tuple, description["chunks"])),
    )
    if labels and tuple(map(len, model.labels.indexes)) != model._label_counts():
        raise ValueError("its labels do not match its arrays")
    return model
