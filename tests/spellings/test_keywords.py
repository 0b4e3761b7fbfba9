"""`functional` takes NumPy's keywords exactly where PyTorch does."""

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
# All that PyTorch's parser of arguments knows.
ALIASES = {"axis": "dim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
ALIASES |= {"keepdims": "keepdim"}
each_function = pytest.mark.parametrize("name", F.__all__)


def arguments_of(name):
    arguments = CALLS[name.rstrip("_")]
    return arguments | {"input": arguments["input"].clone()}


def pytorchs(name, arguments):
    if name.endswith("_"):
        if "input" not in arguments:
            raise TypeError("a method's own tensor has no name")
        return getattr(arguments.pop("input"), name)(**arguments)
    # Importing PyG replaces torch.index_select.
    home = torch.nn.functional if name.startswith("embedding") else torch._C._VariableFunctions
    return getattr(home, name)(**arguments)


@pytest.mark.filterwarnings("ignore:index_reduce")
@each_function
def test_an_alias_is_taken_where_pytorch_takes_it(name):
    for alias, own in ALIASES.items():
        ours, theirs = arguments_of(name), arguments_of(name)
        for arguments in (ours, theirs):
            arguments[alias] = arguments.pop(own, 0)
        try:
            expected = pytorchs(name, theirs)
        except TypeError:
            with pytest.raises(TypeError):
                getattr(F, name)(**ours)
        else:
            assert_same_bits(getattr(F, name)(**ours), expected)


@each_function
def test_both_names_or_neither(name):
    function, arguments = getattr(F, name), arguments_of(name)
    x = arguments["input"]
    with refused(TypeError, rf"{name}\(\) got an unexpected keyword argument 'axes'", x):
        function(**arguments, axes=1)
    if "dim" in arguments:
        with refused(TypeError, "both dim and axis", x):
            function(**arguments, axis=1)
    for missing in arguments:
        if inspect.signature(function).parameters[missing].default is not None:
            with refused(TypeError, f"missing .*{missing}", x):
                function(**{key: arguments[key] for key in arguments if key != missing})


def test_two_aliases_and_an_optional_dim():
    with refused(TypeError, "both x and a"):
        F.index_select(x=X, a=X, dim=1, index=ROWS)
    with refused(TypeError, r"dim \(or axis\)"):
        F.index_select(x=X, index=ROWS)
    assert F.take_along_dim(x=X, indices=ROWS).tolist() == [2, 0]
    assert F.take_along_dim(X, ROWS, axis=None).tolist() == [2, 0]


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_and_traced():
    def function(x, index):
        read = F.take_along_dim(a=x, indices=index, axis=1)
        return F.scatter_add_(x.clone(), axis=1, index=index, src=read)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for each in (compiled, torch.fx.symbolic_trace(function)):
        assert_same_bits(each(X, INDEX), X.scatter_add(1, INDEX, X.gather(1, INDEX)))
