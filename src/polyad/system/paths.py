"""Writing a file whole, or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]

TABLES = (".csv", ".xlsx")
EXPORTS = (*TABLES, ".mat")


def check_ending(path: PathLike, endings: tuple[str, ...]) -> str:
    """The ending of `path`, which must be one of `endings`."""
    if (ending := Path(path).suffix.lower()) not in endings:
        raise ValueError(f"{path} must end in one of {', '.join(endings)}, to name its format.")
    return ending


def writable(path: PathLike) -> Path:
    """The file that `path` leads to, once it is known to have a folder to go in."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: there is no folder {target.parent}.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` if the block ends without an error."""
    target = writable(path)
    # What `tempfile` makes is private to its owner, and would stay so once it was moved.
    draft = target.with_name(f".polyad-{os.urandom(8).hex()}")
    draft.touch(target.stat().st_mode | 0o600 if target.exists() else 0o666, exist_ok=False)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
