"""Refusing a job that cannot fit, before any of it is allocated."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# For each version of Linux's control groups, by controller: its folder, and the file of its limit.
_CGROUPS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def host_memory(root: Path = Path("/")) -> int:
    """The bytes of physical memory, or a container's limit if that is less."""
    physical = 2**40  # where the system does not say
    if hasattr(os, "sysconf"):
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_limits(root)])


def _limits(root: Path) -> Iterator[int]:
    """Those of this process's control group, and of the groups above it."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for controller in _CGROUPS.keys() & controllers.split(","):
            folder, name = _CGROUPS[controller]
            files = (root / "sys/fs/cgroup" / folder / g / name for g in (group, *group.parents))
            yield from (int(limit) for limit in map(_text, files) if limit.isdigit())


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


_HOST_MEMORY = host_memory()


def check_memory(needed: float, what: str, advice: str = "", device: int | None = None) -> None:
    """Raise if `what` needs more bytes than the host has, or than those of its `device`."""
    if needed > (memory := device or _HOST_MEMORY):
        size = f"about {_gigabytes(needed)}" if needed < 1e24 else "over 10¹⁵"
        room = f"{'the device has' if device else 'this process may use'} {_gigabytes(memory)} GB"
        raise ValueError(f"{what} needs {size} GB of memory, and {room}. {advice}".strip())


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{0 if size >= 1e10 else 1}f}"
