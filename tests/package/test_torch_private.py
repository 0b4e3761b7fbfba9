"""Each private torch interface still does what the library relies on.

Those that are used from C++ cannot be called from here. Their tests are named in torch_private.h.
"""

import re
import types
from pathlib import Path

import pytest
import torch
from compiling import fresh_compiler as fresh_compiler
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import torch_inplace as ti
from torch_inplace import _torch_private

SOURCES = list(Path(ti.__file__).parent.rglob("*.py"))


@pytest.fixture
def library():
    with torch.library._scoped_library("probe", "FRAGMENT") as library:
        yield library


def test_no_other_module_reaches_into_torch():
    private = re.compile(
        r"\btorch(?!\.ops\.torch_inplace)(\.\w+)*(\.| import )_[A-Za-z]|\._(base|schema)\b"
    )
    users = [
        p.name for p in SOURCES if p.parent.name != "_compiler" and private.search(p.read_text())
    ]
    assert users == ["_torch_private.py"]


def test_only_the_patches_replace_anything_of_torchs():
    replaces = re.compile(r"\bsetattr\(|method-assign|inplaceable_ops\[write\]")
    assert [p.name for p in SOURCES if replaces.search(p.read_text())] == ["patches.py"]


def test_a_mend_whose_target_has_gone_is_skipped(monkeypatch):
    from torch_inplace._compiler import patches

    monkeypatch.setattr(patches, "post_grad", empty := types.SimpleNamespace())
    monkeypatch.setattr(patches, "joint_graph", empty)
    monkeypatch.setattr(patches.scheduler, "Scheduler", empty)
    monkeypatch.setattr(patches.scheduler, "SchedulerNode", empty)
    monkeypatch.setattr(patches.reinplace, "inplaceable_ops", {})
    patches.mend_inductor.__wrapped__()
    assert vars(empty) == {}


@pytest.mark.usefixtures("fresh_compiler")
def test_repeated_masks_are_mended_only_in_compilations_that_call_us():
    from torch_inplace._compiler import patches

    def is_mended(function):
        def backend(graph, _):
            shapes = torch._guards.TracingContext.get().fake_mode.shape_env
            found.append(shapes in patches._shapes_with_repeated_masks())
            return graph

        found = []
        torch.compile(function, backend=backend, fullgraph=True)(torch.ones(2))
        return found == [True]

    assert is_mended(lambda x: ti.deep_copy(x))
    assert not is_mended(lambda x: x + 1)


def test_parameters_after_first():
    parameters = _torch_private.parameters_after_first(torch.ops.torch_inplace._select_.default)
    assert parameters == "Tensor cond, Tensor? t, Tensor? e"


def test_the_arguments_of_a_call():
    aten, x, y = torch.ops.aten, torch.zeros(1), torch.zeros(1).conj()
    named = _torch_private.named_arguments(aten.add.out, (x, x), {"out": y})
    assert list(named) == ["self", "other", "alpha", "out"] and named["alpha"] == 1
    assert _torch_private.written_arguments(aten.add.out, (x, x), {"out": y})[0] is y
    assert _torch_private.gives_tensors(aten._foreach_add_.Scalar)
    assert not _torch_private.gives_tensors(aten.equal.default)
    assert _torch_private.as_lazy_as(torch.tensor(1j).conj(), torch.tensor(2j)).item() == -2j


def test_what_a_dispatch_mode_is_told():
    assert list(map(_torch_private.has_own_dispatch, (torch.nn.Parameter, TwoTensor))) == [0, 1]
    seen = []
    make_fx(lambda x: seen.append(_torch_private.is_tracing([])))(torch.zeros(1))
    assert seen == [True] and not _torch_private.is_tracing([TwoTensor])
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda _: seen.append(_torch_private.current_autograd_node().name()))
    x.exp().backward()
    assert seen[1].endswith("AccumulateGrad")


@pytest.mark.usefixtures("fresh_compiler")
def test_only_an_export_is_exporting():
    class Tell(torch.nn.Module):
        def forward(self, x):
            return x + _torch_private.is_exporting()

    x = torch.zeros(())
    assert torch.compile(Tell(), backend="eager", fullgraph=True)(x) == 0
    assert torch.export.export(Tell(), (x,), strict=True).module()(x) == 1


def test_views_and_storages():
    x = torch.zeros(4)
    assert _torch_private.base_of_view(x[1:][1:]) is x
    assert _torch_private.base_of_view(x) is None
    assert _torch_private.share_storage(x[:1], x[1:])
    assert not _torch_private.share_storage(x, x.clone())


def test_a_lazy_zero_is_read_and_never_written():
    zero, weight = torch._efficientzerotensor(2), torch.ones((), requires_grad=True)
    assert ti.alias_inplace_update(torch.ones(3), [0, 2], zero).tolist() == [0, 1, 0]
    assert ti.inplace_add(zero, 1, 5).tolist() == [0, 5]
    with pytest.raises(RuntimeError, match="immutable"):
        ti.alias_inplace_add(zero, 1, 5)
    x = ti.alias_inplace_update(weight * torch.ones(2), 0, weight)
    x.register_hook(lambda _: torch._efficientzerotensor(2))
    assert torch.autograd.grad(x.sum(), weight)[0] == 0


def test_a_torch_function_mode_sees_each_call():
    class Record(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    seen, x = [], torch.ones(2)
    with Record():
        ti.deep_copy(x)
    assert seen == [torch.ops.torch_inplace.deep_copy.default]


def test_onlookers_see_the_private_operators():
    x = torch.zeros(2)
    with torch.profiler.profile() as profile:
        ti.alias_inplace_add(x, [1], 1.0)
    assert "torch_inplace::_scatter_" in [event.name for event in profile.events()]
    assert "_scatter_" in make_fx(lambda x: ti.alias_inplace_add(x, [1], 1.0))(x).code
    before = x._version
    ti.alias_inplace_add(x, [1], 1.0)
    assert (x.tolist(), x._version) == ([0, 3], before + 1)


def test_a_traced_offset_is_relative_and_asks_no_tensor_for_its_own():
    def offset(base):
        assert _torch_private.traced_offset(base.clone(), base) is None
        return _torch_private.traced_offset(base[2, 1:], base)

    graph = make_fx(offset, tracing_mode="symbolic")(torch.zeros(9, 5)[3:])
    graph.graph.eliminate_dead_code()
    graph.recompile()
    assert "storage_offset" not in graph.code
    assert graph(torch.zeros(9, 7)[2:]) == 15


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_functionalization_rule_sees_the_base_and_assigns_through_views(context, library):
    name = f"double_{context.__name__}"
    library.define(f"{name}(Tensor(a!) x) -> ()")
    library.impl(name, lambda x: None, "CompositeExplicitAutograd")
    operator, bases = getattr(torch.ops.probe, name).default, []

    def rule(tracer, x):
        bases.append(tuple(tracer.base_of(x).shape))
        tracer.assign(x, torch.mul, tracer.value_of(x), 2)

    _torch_private.register_functionalization(library, operator, rule)
    with context():
        x = torch.ones(3)
        torch.compile(lambda x: operator(x[1:]), backend="aot_eager", fullgraph=True)(x)
    assert x.tolist() == [1, 2, 2]
    assert set(bases) == {(3,)}


@pytest.mark.usefixtures("fresh_compiler")
def test_inductor_calls_the_write_itself():
    compiled = torch.compile(lambda x, v: ti.alias_inplace_add(x[1], 2, v), fullgraph=True)
    _, (code,) = torch._inductor.utils.run_and_get_code(compiled, torch.ones(3, 4), torch.ones(()))
    calls = re.findall(r"^[^#\n]*torch\.ops\.torch_inplace\.(\w+)\.default\(", code, re.MULTILINE)
    assert calls == ["_scatter_"]


def test_a_subclass_rule_comes_before_autograd_and_spares_plain_tensors(library):
    library.define("same(Tensor x) -> Tensor")
    library.impl("same", torch.clone, "CompositeExplicitAutograd")
    operator = torch.ops.probe.same.default
    _torch_private.register_subclass_rule(library, operator, TwoTensor, lambda x: x * 2)
    assert operator(torch.ones(1)).item() == 1
    result = operator(TwoTensor(torch.ones(1), torch.ones(1)).requires_grad_())
    assert (result.a.item(), result.grad_fn.name()) == (2, "MulBackward0")


@pytest.mark.usefixtures("fresh_compiler")
def test_tracing_is_noticed_inside_a_kernel(library):
    seen = []

    def kernel(x):
        seen.append(_torch_private.is_being_traced())
        return x.clone()

    library.define("look(Tensor x) -> Tensor")
    library.impl("look", kernel, "CompositeImplicitAutograd")
    torch.compile(torch.ops.probe.look.default, backend="eager", fullgraph=True)(torch.ones(1))
    assert (seen[0], seen[-1]) == (True, False)


def test_a_composite_is_decomposed_before_a_subclass_sees_it(library):
    seen = []
    library.define("twice(Tensor x, *, int times) -> Tensor")
    library.impl("twice", lambda x, times: seen.append(type(x)) or x, "CompositeImplicitAutograd")
    operator = torch.ops.probe.twice.default
    _torch_private.decompose_before_subclass(library, operator, TwoTensor)
    with torch.inference_mode():
        operator(TwoTensor(torch.ones(1), torch.ones(1)), times=2)
        operator(torch.ones(1), times=2)
    assert seen == [TwoTensor, torch.Tensor]
