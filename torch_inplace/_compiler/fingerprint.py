"""Tells this build from any other, so that a graph compiled with one is not served to the next."""

import functools
import hashlib
import os
import uuid
from pathlib import Path

from torch_inplace._extension import LIBRARY, C

_FILES = [LIBRARY, C.__file__, *sorted(LIBRARY.parent.rglob("*.py"))]


def _states() -> list[tuple[int, int, int]]:
    return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, _FILES)]


_STATES_AT_IMPORT = _states()


@functools.cache
def fingerprint() -> str:
    """A hash of the compiled library and the Python beside it, the same wherever they are put.

    It is left until a compiler asks, since the library is large. If the files have been replaced by
    then, they do not describe this process, which gets a value of its own.
    """
    try:
        digest = hashlib.sha256()
        for file in _FILES:
            digest.update(Path(file).read_bytes())
        if _states() == _STATES_AT_IMPORT:
            return digest.hexdigest()
    except FileNotFoundError:
        pass
    return uuid.uuid4().hex
