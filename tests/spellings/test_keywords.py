"""`functional` takes `axis` exactly where PyTorch does."""

import inspect

import pytest
import torch
from compiling import fresh_compiler as fresh_compiler
from reference import assert_same_bits
from refusals import refused

from torch_inplace import functional as F

X, ROWS, INDEX = torch.arange(6.0).view(2, 3), torch.tensor([2, 0]), torch.tensor([[2], [0]])
BY_VECTOR = {"input": X, "dim": 1, "index": ROWS, "source": X[:, :2] + 1}
BY_ELEMENT = {"input": X, "dim": 1, "index": INDEX, "src": X + 1}
CALLS = {
    "embedding": {"input": INDEX, "weight": X.T},
    "embedding_bag": {"input": INDEX, "weight": X.T},
    "index_select": {"input": X, "dim": 1, "index": ROWS},
    "gather": {"input": X, "dim": 1, "index": INDEX},
    "take_along_dim": {"input": X, "indices": INDEX, "dim": 1},
    "index_add": BY_VECTOR,
    "index_copy": BY_VECTOR,
    "index_reduce": BY_VECTOR | {"reduce": "prod"},
    "index_put": {"input": X.T, "indices": (ROWS,), "values": X[:, :2]},
    "scatter": BY_ELEMENT,
    "scatter_add": BY_ELEMENT,
    "scatter_reduce": BY_ELEMENT | {"reduce": "prod"},
}
each_function = pytest.mark.parametrize("name", F.__all__)


def arguments_of(name):
    arguments = CALLS[name.rstrip("_")]
    return arguments | {"input": arguments["input"].clone()}


def pytorchs(name, arguments):
    if name.endswith("_"):
        return getattr(arguments.pop("input"), name)(**arguments)
    # Importing PyG replaces torch.index_select.
    home = torch.nn.functional if name.startswith("embedding") else torch._C._VariableFunctions
    return getattr(home, name)(**arguments)


@pytest.mark.filterwarnings("ignore:index_reduce")
@each_function
def test_axis_is_taken_where_pytorch_takes_it(name):
    ours, theirs = arguments_of(name), arguments_of(name)
    for arguments in (ours, theirs):
        arguments["axis"] = arguments.pop("dim", 0)
    if "dim" in arguments_of(name):
        assert_same_bits(getattr(F, name)(**ours), pytorchs(name, theirs))
    else:
        with pytest.raises(TypeError):
            pytorchs(name, theirs)
        with pytest.raises(TypeError, match="axis"):
            getattr(F, name)(**ours)


@each_function
def test_both_names_or_neither(name):
    function, arguments = getattr(F, name), arguments_of(name)
    x = arguments["input"]
    if "dim" in arguments:
        with refused(TypeError, "both dim and axis", x):
            function(**arguments, axis=1)
    for missing in arguments:
        if inspect.signature(function).parameters[missing].default is not None:
            with refused(TypeError, f"missing .*{missing}", x):
                function(**{key: arguments[key] for key in arguments if key != missing})


def test_only_take_along_dim_needs_no_axis():
    assert F.take_along_dim(X, ROWS, axis=None).tolist() == [2, 0]
    with refused(TypeError, r"dim \(or axis\)"):
        F.index_select(X, axis=None, index=ROWS)


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_and_traced():
    def function(x, index):
        read = F.take_along_dim(x, index, axis=1)
        return F.scatter_add_(x.clone(), axis=1, index=index, src=read)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for each in (compiled, torch.fx.symbolic_trace(function)):
        assert_same_bits(each(X, INDEX), X.scatter_add(1, INDEX, X.gather(1, INDEX)))
