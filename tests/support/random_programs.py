"""Seeded programs that mix our writes, ATen's writes, views and copies, and their comparison.

A program is run as it is drawn, and a statement is drawn again if eager mode refuses it. All values
are small whole numbers, so no result depends on how the compiler orders its arithmetic.
"""

import contextlib
import itertools
import random
import re
from dataclasses import dataclass, replace

import torch

import torch_inplace as ti
from torch_inplace import functional as F

SIZE = 4
INPUTS = ("x", "y", "z")
LARGEST = 2000

# In a template, `t` is any tensor and `d` a destination. `like` has the shape of that one, and
# `rows` that of its rows `i`. `i` has repeats, and `p` has none.
VIEWS = ["{}[1:]", "{}[:-1]", "{}[1]", "{}[-1]", "{}[:, 0]", "{}[:, 1:]", "{}[::2]", "{}[0:]"]
VIEWS += ["{}.t()", "{}.t()", "{}.view(-1)", "{}.view(2, -1)", "{}.diagonal()", "{}.chunk(2)[1]"]
COPIES = ["{t}.clone()"] * 4 + ["{t}.double().float()", "torch.cat([{t}])", "ti.deep_copy({t})"]
COPIES += ["{t} * torch.ones_like({t})", "{t}.clone(memory_format=torch.contiguous_format)"]
COPIES += ["{t}.contiguous()", "torch.cat({t}.split([1, {t}.shape[1] - 1], 1), 1)"]
VALUES = ["{t}", "{t}", "{t} * 2", "{t} + {like}", "{t} * {like}", "{t} + {t}.flip(0)", "{t}[i]"]
VALUES += ["{t}.sum(0)", "{t} @ {like}.t()", "{t}.roll(1, 0)", "torch.zeros_like({t})"]
VALUES += ["torch.cat([{t}[1:], {like}[:1]])", "torch.cat([{t}, {like}])"]
VALUES += ["ti.alias_inplace_read({t}, i)"]
OUR_WRITES = [
    "ti.alias_inplace_add({d}, i, {rows})",
    "ti.alias_inplace_update({d}, i, {rows})",
    "ti.alias_inplace_update({d}, 1, 7)",
    "ti.alias_inplace_sub({d}, None, {like})",
    "ti.tensor_scatter_add_({d}, i[:, None], {rows})",
    "ti.select({like} > 0, {new} := {d}, {like}, out={new})",
    "F.index_add_({d}, 0, i, {rows})",
    "{new} = ti.inplace_add({t}, i, {rows})",
    "{new} = ti.inplace_update({t}, i, {rows})",
]
INDEXED_WRITES = [
    "{d}[{index}] = {rows}",
    "{d}.index_add_(0, i, {rows})",
    "{d}.index_copy_(0, {index}, {rows})",
    "{d}.index_put_((i,), {rows}, accumulate=True)",
    "{d}.scatter_add_(0, i[:, None].expand(-1, {d}.shape[1]), {rows})",
    "{new} = {t}.index_add(0, i, {rows})",
    "{new} = {t}.index_put(({index},), {rows})",
]
OTHER_WRITES = ["{d}.copy_({like})"] * 3 + ["{d}[:] = {like}", "{d}.add_({like})", "{d}.mul_(2)"]
OTHER_WRITES += ["{d}.add_({d}.flip(0))", "{d}[1:] = {d}[:-1].clone()", "{d}[1:] = {d}[:-1] * 2"]
OTHER_WRITES += ["{d}.zero_()", "{d}[i] = 5", "{d}.masked_fill_({like} > 0, 3)"]
OTHER_WRITES += ["{d}.t().copy_({like})", "{d}[1:] = ({d} + {like})[:-1]"]


@dataclass(frozen=True)
class Program:
    statements: tuple[str, ...]
    results: tuple[str, ...] = ()
    enabled: bool = False
    dynamic: bool = False
    # The inputs that require grad, and those that are transposed parts of a larger tensor.
    trained: tuple[str, ...] = ()
    strided: tuple[str, ...] = ()

    @property
    def source(self):
        lines = [*self.statements, f"return [{', '.join(self.results)}]"]
        return "\n    ".join([f"def program({', '.join(INPUTS)}, i, p):", *lines])

    def __str__(self):
        options = "enabled", "dynamic", "trained", "strided"
        return f"# {', '.join(f'{name}={getattr(self, name)}' for name in options)}\n{self.source}"

    def switch(self):
        return ti.enable() if self.enabled else contextlib.nullcontext()

    def arguments(self):
        """The leaves of the gradients, and the arguments by name."""
        generator, leaves, arguments = torch.Generator().manual_seed(0), [], {}
        for name in INPUTS:
            shape = (2, SIZE, SIZE) if name in self.strided else (SIZE, SIZE)
            tensor = torch.randint(-9, 10, shape, generator=generator).float()
            if name in self.trained:
                leaves.append(tensor.requires_grad_())
            arguments[name] = tensor.clone()[1].t() if name in self.strided else tensor.clone()
        return leaves, {**arguments, "i": torch.tensor([1, 0, 1]), "p": torch.tensor([2, 0, 1])}

    def observe(self, compiled):
        """All that a caller can see of one call."""
        names = {"torch": torch, "ti": ti, "F": F}
        exec(self.source, names)
        function = names["program"]
        if compiled:
            torch.compiler.reset()
            function = torch.compile(function, fullgraph=True, dynamic=self.dynamic)
        leaves, arguments = self.arguments()
        with self.switch():
            results = function(*arguments.values())
            tensors = {name: arguments[name] for name in INPUTS}
            tensors |= {f"result {n}": result for n, result in enumerate(results)}
            seen = {name: tensor.tolist() for name, tensor in tensors.items()}
            pairs = itertools.combinations(tensors, 2)
            seen["aliases"] = [(a, b) for a, b in pairs if _share_memory(tensors[a], tensors[b])]
            if leaves:
                seen["gradients"] = _gradients(tensors.values(), leaves)
        return seen

    def differences(self):
        expected, actual = self.observe(compiled=False), self.observe(compiled=True)
        return [
            f"{name}: {actual[name]}, but eager mode gives {expected[name]}"
            for name in expected
            if actual[name] != expected[name]
        ]


def _share_memory(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _gradients(tensors, leaves):
    generator = torch.Generator().manual_seed(1)
    loss = sum((t * torch.randint(-3, 4, t.shape, generator=generator)).sum() for t in tensors)
    return [each.tolist() for each in torch.autograd.grad(loss, leaves, materialize_grads=True)]


class _Statement(dict):
    """Fills a template's fields as it names them, from the tensors that the program has so far."""

    def __init__(self, rng, program, is_atens):
        self.rng, self.is_atens = rng, is_atens
        self.names = {"torch": torch, "ti": ti, "F": F, **program.arguments()[1]}
        with program.switch():
            exec("\n".join(program.statements), self.names)
        self.variables = [*INPUTS, *(name for name in self.names if name.startswith("v"))]
        self["new"] = f"v{len(program.statements)}"
        # With repeats, ATen's overwrites have no one right value, or no right gradient.
        self["index"] = "i" if program.enabled and not program.trained else "p"
        # Faults need several statements to meet in one tensor.
        self["t"] = self["d"] = self.view(rng.choice(["x", "x", *self.variables[-2:], self.any()]))

    def any(self):
        return self.rng.choice(self.variables)

    def view(self, text):
        while self.rng.random() < 0.3:
            text = self.rng.choice(VIEWS).format(text)
        return text

    def __missing__(self, field):
        target = eval(self["d"], self.names)
        shape = target.shape if field == "like" else (3, *target.shape[1:])
        for _ in range(100):
            text = self.view(self.any())
            with contextlib.suppress(IndexError, RuntimeError):
                value = eval(text, self.names)
                if value.shape == shape:
                    # ATen's writes are undefined where their operands overlap.
                    copied = self.is_atens and _share_memory(value, target)
                    endings = [".clone()", ".flip(0)", ".neg()", ".t().neg().t()"]
                    endings += [] if copied else [""] * 4
                    return text + self.rng.choice(endings)
        raise IndexError(f"no tensor of shape {shape}")


def _is_untraceable(source):
    """Without `enable`, PyTorch traces these as contiguous copies, and then refuses a view."""
    return re.search(r"\.t\(\)\S*\.(index_add|index_copy|scatter_add)_\((?s:.*)\.view\(", source)


def _extended(rng, program, templates):
    for _ in range(1000):
        fields = _Statement(rng, program, templates is not OUR_WRITES)
        template = rng.choice(templates)
        if templates in (COPIES, VALUES):
            template = "{new} = " + template
        with contextlib.suppress(IndexError, RuntimeError, ValueError):
            statement = template.format_map(fields)
            source = "\n".join([*program.statements, statement])
            if not program.enabled and _is_untraceable(source):
                continue
            made = [fields["new"]] if "{new}" in template else []
            longer = replace(program, statements=(*program.statements, statement))
            everything = replace(longer, results=(*fields.variables, *made))
            seen = everything.observe(compiled=False)
            del seen["aliases"]
            tensors = [torch.tensor(each) for each in (*seen.pop("gradients", []), *seen.values())]
            if all(each.numel() > 1 and each.abs().max() <= LARGEST for each in tensors):
                return everything
    raise AssertionError(f"nothing can follow\n{program}")


def random_program(seed):
    rng = random.Random(seed)
    program = Program(
        statements=(),
        enabled=seed % 2 == 1,
        dynamic=rng.random() < 0.1,
        trained=tuple(rng.sample(INPUTS, rng.randint(1, 2))) if rng.random() < 0.25 else (),
        strided=tuple(name for name in INPUTS if rng.random() < 0.1),
    )
    kinds = [OUR_WRITES, INDEXED_WRITES, OTHER_WRITES, COPIES, VALUES]
    drawn = rng.choices(kinds, weights=[2, 2, 4, 3, 2], k=rng.randint(3, 8))
    drawn[rng.randrange(len(drawn))] = INDEXED_WRITES if program.enabled else OUR_WRITES
    for templates in drawn:
        program = _extended(rng, program, templates)
    results = [name for name in program.results if rng.random() < (0.15 if name in INPUTS else 0.6)]
    for _ in range(rng.randrange(3)):
        results.append(rng.choice(program.results) + rng.choice([".clone()", "[1:]", ".sum(0)"]))
    # The compiler drops unused writes, and a graph that is left none of ours is PyTorch's alone.
    results.append("p.index_add(0, i, p)" if program.enabled else "ti.inplace_add(p, i, p)")
    return replace(program, results=tuple(results))
