"""What every library is given. The values are exact in float32, in any order."""

import numpy as np

X = np.float32([[1, 2], [3, 4], [5, 6]])
# Only reductions get the repeats, since most libraries leave the winner of an overwrite open.
ROWS, REPEATED_ROWS = np.int64([2, 0]), np.int64([2, 2])
V = np.float32([[8, 0.5], [-2, 16]])
POINTS, REPEATED_POINTS = np.int64([[2, 1], [0, 1]]), np.int64([[2, 1], [2, 1]])
W = np.float32([8, -2])
MASK = X % 3 == 1
WILD_ROWS = np.int64([-9, -4, -1, 0, 3, 7])
TINY = np.float32([1e-40])


def after_failure(x, write):
    """What `x` holds once `write(x)` has raised."""
    try:
        write(x)
    except Exception:
        return x
    raise AssertionError


def after(x, write):
    write(x)
    return x
