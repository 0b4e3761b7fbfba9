"""What has been released keeps working: names, signatures, schemas and saved programs.

`PYTHONPATH=tests/support python tests/package/test_surface.py` adds what is new to the files in
released/, and removes nothing.
"""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import torch
from compiling import assert_same_trees
from operators import OPERATORS
from programs import Decoder, EveryFunction, GraphLayer, decode, graph_inputs
from table import OPS

import torch_inplace as ti

RELEASED = Path(__file__).parents[1] / "released"


def signature(name, function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return f"{name}{inspect.Signature(bare)}"


def signatures():
    from torch_inplace import distributed, functional, onnx, torch_scatter

    return [
        signature(f"{module.__name__}.{name}", getattr(module, name))
        for module in (ti, distributed, functional, onnx, torch_scatter)
        for name in module.__all__
        if name != "Mode"
    ]


def is_frozen(name):
    """Whether a saved program or a package can name the operator."""
    return not re.match(r"torch_inplace\w*::(_(scatter|select)_view|_returning_)", name)


def schemas():
    every = torch._C._dispatch_get_all_op_names()
    stand_ins = sorted(name for name in every if name.startswith("torch_inplace_enabled::"))
    return [
        torch._C._get_schema(name, overload)
        for name, _, overload in (operator.partition(".") for operator in OPERATORS + stand_ins)
        if is_frozen(name)
    ]


def released(name):
    return (RELEASED / name).read_text().splitlines()


def parameters(line):
    """The name, the kind and the default's text, or None, of each in a recorded signature."""
    listed = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    leading = [(each, "positional") for each in listed.posonlyargs]
    leading += [(each, "either") for each in listed.args]
    defaults = [None] * (len(leading) - len(listed.defaults)) + listed.defaults
    found = [(*each, default) for each, default in zip(leading, defaults, strict=True)]
    found += [(listed.vararg, "*", None)]
    keywords = zip(listed.kwonlyargs, listed.kw_defaults, strict=True)
    found += [(each, "keyword", default) for each, default in keywords]
    found += [(listed.kwarg, "**", None)]
    return [
        (each.arg, kind, default and ast.unparse(default)) for each, kind, default in found if each
    ]


def takes_every_call_of(old, new):
    """A parameter may gain a default, and optional ones may follow the last."""
    if old.partition("(")[0] != new.partition("(")[0]:
        return False
    before, after = parameters(old), parameters(new)
    return (
        len(after) >= len(before)
        and all(was in (now, (*now[:2], None)) for was, now in zip(before, after, strict=False))
        and all(default or kind in ("*", "**") for _, kind, default in after[len(before) :])
    )


def test_the_modules_that_are_public():
    modules = [each.name for each in pkgutil.iter_modules(ti.__path__) if each.name[0] != "_"]
    modules.remove("libtorch_inplace")
    assert sorted(modules) == ["distributed", "functional", "onnx", "torch_scatter"]


def test_signatures():
    pytest.importorskip("onnxscript")
    today = signatures()
    assert set(today) <= set(released("signatures.txt")), "record what is new"
    for old in released("signatures.txt"):
        assert any(takes_every_call_of(old, new) for new in today), old


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a=REQUIRED, b=1, *, c=2, d=3, **more)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(a, b=1.0, *, c=2)", False),
        ("f(a, b=1, c=2)", False),
        ("f(a, /, b=1, *, c=2)", False),
        ("f(a, d=3, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, b=1)", False),
    ],
)
def test_the_comparison_of_signatures(new, is_compatible):
    assert takes_every_call_of("f(a, b=1, *, c=2)", new) == is_compatible


def test_schemas():
    today = {(schema.name, schema.overload_name): schema for schema in schemas()}
    assert set(map(str, today.values())) <= set(released("schemas.txt")), "record what is new"
    for old in map(torch._C.parse_schema, filter(is_frozen, released("schemas.txt"))):
        assert today[old.name, old.overload_name].is_backward_compatible_with(old), old


@pytest.mark.parametrize("form", ["traced", "decomposed"])
def test_a_saved_program_with_dynamic_shapes_and_state(form):
    program = torch.export.load(RELEASED / f"decoder-{form}.pt2")
    assert_same_trees(decode(program.module()), decode(Decoder()))


@pytest.mark.parametrize("form", ["traced", "decomposed"])
def test_a_saved_program_that_holds_and_takes_groups(form):
    program, inputs = torch.export.load(RELEASED / f"graph-{form}.pt2"), graph_inputs()
    assert_same_trees(program.module()(*inputs), GraphLayer()(*inputs))


def saved_groups():
    """Each has a list of the functions that its two programs call."""
    return sorted(path.stem for path in RELEASED.glob("functions*.txt"))


@pytest.mark.parametrize("form", ["traced", "decomposed"])
@pytest.mark.parametrize("group", saved_groups())
def test_a_saved_program_of_every_function(group, form):
    program = torch.export.load(RELEASED / f"{group}-{form}.pt2")
    ops = [op for name in released(f"{group}.txt") for op in OPS if op.name == name]
    samples = [op.samples()[0] for op in ops]
    arguments = [sample.args for sample in samples]
    assert_same_trees(program.module()(arguments), EveryFunction(ops, samples)(arguments))


def record():
    """Run it on the oldest supported torch, whose programs the later ones can load."""
    for name, lines in [("signatures.txt", signatures()), ("schemas.txt", map(str, schemas()))]:
        (RELEASED / name).touch()
        kept = dict.fromkeys([*released(name), *lines])
        (RELEASED / name).write_text("".join(f"{line}\n" for line in kept))
    if not (RELEASED / "graph-traced.pt2").exists():
        save("graph", torch.export.export(GraphLayer(), graph_inputs()))
    saved = [name for group in saved_groups() for name in released(f"{group}.txt")]
    if new := [op for op in OPS if op.name not in saved]:
        group = f"functions{len(saved_groups()) + 1}"
        samples = [op.samples()[0] for op in new]
        save(group, torch.export.export(EveryFunction(new, samples), ([s.args for s in samples],)))
        (RELEASED / f"{group}.txt").write_text("".join(f"{op.name}\n" for op in new))


def save(name, traced):
    for form, program in [("traced", traced), ("decomposed", traced.run_decompositions())]:
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # which holds local paths
        torch.export.save(program, RELEASED / f"{name}-{form}.pt2")


if __name__ == "__main__":
    record()
