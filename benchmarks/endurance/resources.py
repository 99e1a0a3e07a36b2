"""What a process holds."""

import asyncio
import contextlib
import gc
import os
import resource
import stat
import sys
import threading
from pathlib import Path
from typing import NamedTuple


class Resources(NamedTuple):
    heap_blocks: int
    peak_mb: int
    sockets: int
    threads: int
    tasks: int


def held() -> Resources:
    gc.collect()
    return Resources(
        sys.getallocatedblocks(),
        peak_mb(),
        sum(map(_is_socket, os.listdir("/dev/fd"))),
        threading.active_count(),
        sum(type(each) is asyncio.Task and not each.done() for each in gc.get_objects()),  # Of every loop.
    )


def peak_mb() -> int:
    if sys.platform == "linux":  # Its getrusage counts the parent's peak too.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 10**6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 10**6


def _is_socket(descriptor: str) -> bool:
    with contextlib.suppress(OSError):  # One of them was the listing's own.
        return stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode)
    return False
