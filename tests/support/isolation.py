"""Runs a test in a process of its own, where a crash or a hang is a failure like any other."""

import contextlib
import functools
import os
import resource
import subprocess
import sys
from pathlib import Path

SECONDS = 300


def isolated(test):
    @functools.wraps(test)
    def run():
        call = f"import {test.__module__} as tests; tests.{test.__name__}.__wrapped__()"
        process = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", call],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            timeout=SECONDS,
        )
        assert process.returncode == 0, f"{process.stdout[-300:]}\n{process.stderr[-8000:]}"

    return run


def mapped_bytes():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


@contextlib.contextmanager
def memory_cap(spare_bytes):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes() + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
