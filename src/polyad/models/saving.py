"""Writing a model as one .npz file. The manual describes the format."""

import json
from typing import Any

import numpy as np

from polyad.backend import read
from polyad.models import stored_labels
from polyad.models.stored_options import encoded_loss, encoded_modes
from polyad.system.paths import PathLike, replacing

FORMAT = 1


def save(model: Any, path: PathLike) -> None:
    """Write `model`, or leave the file as it was."""
    arrays: dict[str, Any] = {}
    lists = {}
    for name in model._parts:
        part = getattr(model, name)
        if isinstance(part, tuple):
            lists[name] = [each is not None for each in part]
            arrays |= {f"{name}.{k}": read(each) for k, each in enumerate(part) if each is not None}
        elif part is not None:
            arrays[name] = read(part)
    for name, value in vars(model.info).items() if model.info else ():
        if value is not None:
            arrays[f"info.{name}"] = np.asarray(value)
    description = {
        "model": model.name,
        "lists": lists,
        "labels": model.labels and stored_labels.encoded(model.labels),
        "constraints": model.constraints and encoded_modes(model.constraints),
        "loss": encoded_loss(model.loss),
        "absent": model.absent,
        "chunks": model.chunks,
    }
    if (settings := model._settings()) is not None:
        description["settings"] = settings
    text = np.frombuffer(json.dumps(description).encode("ascii"), np.uint8)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, polyad_format=FORMAT, description=text, **arrays)
