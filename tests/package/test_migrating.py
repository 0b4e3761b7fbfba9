"""Each row of docs/migrating.md, run against each library that it describes.

A module of migrating/ has two tables, by the first cell of a row. `SAME` holds calls that must give
our result. `CLAIMS` holds pairs of a call and what the page says of it, where the name of an
exception stands for raising it. Claims that the page makes in prose are there too.
"""

import importlib
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from isolation import isolated

PAGE = Path(__file__).parents[2] / "docs/migrating.md"


def rows_about(library):
    """The first cell of each row that says something of it, without a function's arguments."""
    for table in re.findall(r"(?:^\|.*\n)+", PAGE.read_text(encoding="utf-8"), re.MULTILINE):
        lines = table.replace("`", "").splitlines()
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        for row in rows:
            if library in header:
                applies = row[header.index(library)] not in ("", "none")
            else:
                applies = row[0].startswith(library)
            if applies:
                yield row[0].partition("(")[0]


def plain(value):
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return np.asarray(value).tolist()


def outcome(call):
    try:
        return plain(call())
    except Exception as error:
        return type(error).__name__


def check(library, module):
    theirs, ours = (importlib.import_module(f"migrating.{name}") for name in (module, "ours"))
    assert set(rows_about(library)) - {*theirs.SAME, *theirs.CLAIMS} == set(), "rows are not run"
    for row, call in theirs.SAME.items():
        assert plain(call()) == plain(ours.SAME[row]()), row
    for row, claims in theirs.CLAIMS.items():
        for at, (call, expected) in enumerate(claims):
            np.testing.assert_equal(outcome(call), plain(expected), f"{row}, claim {at}")


def test_ours():
    check("torch_inplace", "ours")


@pytest.mark.filterwarnings("ignore:index_reduce", "ignore:indexing with dtype torch.uint8")
def test_pytorch(set_threads):
    set_threads(1)
    check("Stock PyTorch", "in_pytorch")


# These two bring threads and their own copies of LLVM, which other tests should not meet.


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
@isolated
def test_jax():
    check("JAX", "in_jax")


@pytest.mark.skipif(not find_spec("tensorflow"), reason="needs TensorFlow")
@isolated
def test_tensorflow():
    check("TensorFlow", "in_tensorflow")
