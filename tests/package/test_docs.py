"""The examples in docstrings and pages run, and the links between pages lead somewhere.

A `pycon` block is a doctest. A `python` block that begins with an import is run; any other is a
fragment, and need only parse. The blocks of one page share their names.
"""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys
import textwrap
import typing
from pathlib import Path

import pytest
import torch
from compiling import fresh_compiler as fresh_compiler

import torch_inplace as ti
from torch_inplace import functional, torch_scatter

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = {name: getattr(ti, name) for name in ti.__all__ if name != "Mode"}
BLOCK = re.compile(r"^( *)```(?P<language>\w*)\n(?P<code>.*?)^\1```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_doctest(text, names, place, line=0):
    test = doctest.DocTestParser().get_doctest(text, names, place, place, line)
    assert test.examples, f"{place} has no example"
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
    names.update(test.globs)


def check_docstring(function):
    names = {"torch": torch, **PUBLIC, function.__name__: function}
    run_doctest(function.__doc__ or "", names, function.__name__)
    assert re.search(rf">>> .*\b{function.__name__}\(", function.__doc__), "it is never called"


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    check_docstring(PUBLIC[name])


@pytest.mark.parametrize("name", PUBLIC)
def test_help_is_readable_and_explains_each_argument(name):
    function = PUBLIC[name]
    parameters = list(inspect.signature(function).parameters)
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert not re.search(r"typing\.|collections\.abc|Union|Literal|torch_inplace\._convert", shown)
    hints = typing.get_type_hints(function.__init__ if inspect.isclass(function) else function)
    assert set(parameters) <= set(hints)
    if not parameters or inspect.isclass(function):
        return
    prose, _, arguments = inspect.getdoc(function).partition("\nArgs:\n")
    assert re.search(r"^    \S.*= ", prose, re.MULTILINE), "it gives no formula"
    assert re.findall(r"^    (\w+): ", arguments, re.MULTILINE) == parameters
    if "mode" in parameters:
        assert hints["mode"] == ti.Mode
        assert all(f'"{mode}"' in arguments for mode in typing.get_args(ti.Mode))


@pytest.mark.long
def test_importing_needs_no_docstrings():
    subprocess.run([sys.executable, "-OO", "-c", "import torch_inplace"], cwd=ROOT, check=True)


@pytest.mark.parametrize("module", [functional, torch_scatter], ids=lambda each: each.__name__)
def test_docstrings_of_the_other_spellings(module):
    for name in module.__all__:
        check_docstring(getattr(module, name))


def test_docstrings_of_onnx():
    pytest.importorskip("onnxruntime")
    from torch_inplace import onnx

    for name in onnx.__all__:
        check_docstring(getattr(onnx, name))


def test_every_public_function_is_listed():
    functions = {name for name, value in vars(ti).items() if callable(value) and name[0] != "_"}
    assert functions == set(ti.__all__)


def runs(block):
    code = textwrap.dedent(block["code"])
    return block["language"] == "pycon" or (
        block["language"] == "python" and code.startswith(("import ", "from "))
    )


def blocks(page):
    return list(BLOCK.finditer(page.read_text(encoding="utf-8")))


def test_fragments_parse():
    every = [block for page in PAGES for block in blocks(page) if not runs(block)]
    assert not [block for block in every if re.search("^ *>>> ", block["code"], re.MULTILINE)]
    fragments = [block["code"] for block in every if block["language"] == "python"]
    assert fragments
    for code in fragments:
        compile(textwrap.dedent(code), "a fragment", "exec")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(runs, blocks(page)))], ids=lambda page: page.name
)
@pytest.mark.usefixtures("fresh_compiler")
def test_examples(page, tmp_path, monkeypatch, request):
    request.addfinalizer(ti.disable)
    if page.name == "deploy.md":
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in filter(runs, blocks(page)):
        code, line = textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code"))
        if block["language"] == "pycon":
            run_doctest(code, names, str(page), line)
        else:
            exec(compile("\n" * line + code, page, "exec"), names)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


@pytest.mark.parametrize("citing", ["docs/guarantees.md", "csrc/ops/base/torch_private.h"])
def test_cited_tests_exist(citing):
    files = list(ROOT.glob("tests/**/test_*.py"))
    defined = {name for file in files for name in re.findall(r"def (\w+)", file.read_text("utf-8"))}
    cited = set(re.findall(r"\btest_\w+", (ROOT / citing).read_text("utf-8")))
    assert cited and cited - defined - {file.stem for file in files} == set()
