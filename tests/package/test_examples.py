"""Each example runs, small. An example checks its own result against stock PyTorch's."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from compiling import fresh_compiler as fresh_compiler

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example in this process, which has torch loaded, and returns what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        output = capsys.readouterr().out
        for contestant in ("torch_inplace", "stock PyTorch"):
            assert re.search(rf"^{contestant}.*: [\d.]+ ms", output, re.MULTILINE), output
        return output

    return run


def test_kv_cache(run):
    pytest.importorskip("transformers")
    output = run("kv_cache", "--small")
    assert "torch_inplace, compiled" in output
    assert "The tokens agree" in output


def test_message_passing(run, device):
    output = run("message_passing", "--small", "--device", device)
    ours, stock = map(float, re.findall(r"a peak of ([\d.]+) MB", output))
    assert 0 < ours < stock
    assert "Two steps give the same bits" in output


def test_graph_model(monkeypatch, capsys, device):
    monkeypatch.setattr(sys, "argv", ["graph_model", "--small", "--device", device])
    # The demo would otherwise turn on huge pages for the tests that follow it in this process.
    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "0")
    runpy.run_path(str(EXAMPLES / "graph_model.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(r"^ti.enable\(\) .* ms .* MB +1$", output, re.MULTILINE), output
    assert "of ti.enable()\n  varies with runs:    nothing" in output


def test_mixture_of_experts(run):
    output = run("mixture_of_experts", "--small")
    assert int(re.search(r"(\d+) of 512 choices were over capacity", output)[1]) > 0
    assert "gradients agree" in output


def test_tree_recurrence(run):
    assert "gradients agree" in run("tree_recurrence", "--nodes", 300)


def assert_the_loss_falls(output):
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert len(losses) == 11
    assert losses[-1] < 0.9 * losses[0]


def test_language_model(run):
    # With no time to fill, it takes the fewest steps, and the same ones on every machine.
    assert_the_loss_falls(run("language_model", "--seconds", 0, "--context", 12))


@pytest.mark.long
def test_language_model_compiled_on_a_file_of_the_users(run):
    output = run("language_model", __file__, "--seconds", 0, "--context", 3, "--compile")
    assert_the_loss_falls(output)


@pytest.mark.parametrize(("text", "message"), [(None, "No such file"), ("short", "has 5 bytes")])
def test_language_model_refuses_a_text_that_it_cannot_use(run, text, message, tmp_path, capsys):
    path = tmp_path / "text"
    if text:
        path.write_text(text)
    with pytest.raises(SystemExit):
        run("language_model", path)
    assert message in capsys.readouterr().err
