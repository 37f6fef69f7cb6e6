"""The limits that Linux control groups put on this process, as a container or systemd sets them.

The operating system reports the whole machine's memory and cores even inside a container. The
real limits are files in the process's control group and its ancestors, in one of two formats.
"""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")

# The files of the limit and of the usage, and the prefix of the counts that include subgroups.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_NO_LIMIT = 1 << 62  # version 1 writes "no limit" as a number above this


def free_memory() -> Iterator[int]:
    """Yield the bytes that are left under each memory limit."""
    for folder in _folders("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            limit = _numbers(folder / limit_file)
            if not limit or limit[0] > _NO_LIMIT:
                continue
            # The usage includes cached files, which the kernel drops before it kills anything.
            words = _read(folder / "memory.stat").split()
            counts = dict(zip(words[::2], words[1::2], strict=False))
            cached = sum(int(counts.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
            used = max(sum(_numbers(folder / usage_file)) - cached, 0)
            yield max(limit[0] - used, 0)


def cpu_quotas() -> Iterator[float]:
    """Yield each limit on CPU time, as a number of cores."""
    for folder in _folders("cpu"):
        match _numbers(
            folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        ):
            case [quota, period]:  # with no limit the quota is "max" or -1, which is left out
                yield quota / period


def _folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and its ancestors.

    A container often has its own group mounted as the root, so the deeper ones may not exist.
    """
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = MOUNT / controller if controllers else MOUNT  # version 1, or version 2
            group = Path(path.lstrip("/"))
            yield from (root / ancestor for ancestor in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    return [int(word) for file in files for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
