"""Graphs on disk are served only to the build that compiled them."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters

import torch_inplace as ti
from torch_inplace._compiler import fingerprint, functionalization

# No ATen arithmetic, so Inductor has no C++ to compile. The thread has settings of its own.
TRAIN = """
import json, sys, threading, torch, torch_inplace as ti

def train():
    torch.compiler.config.cache_key_tag = sys.argv[1]
    x, i, v = torch.ones(2), torch.tensor([1]), torch.ones(1, requires_grad=True)
    torch.compile(ti.inplace_add, fullgraph=True)(x, i, v).backward(x)
    counters = torch._dynamo.utils.counters
    hits = counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"]
    print(json.dumps([[count > 0 for count in hits], torch.compiler.config.cache_key_tag]))

import torch.compiler.config
thread = threading.Thread(target=train)
thread.start()
thread.join()
"""
FINGERPRINTS = """
import importlib, sys
from torch_inplace._compiler import fingerprint as module
assert not {"torch._dynamo", "torch._inductor"} & set(sys.modules)

def after_adding_a_byte(file):
    with open(file, "ab") as stream:
        stream.write(b"\\n")
    return importlib.reload(module).fingerprint()

seen = [module.fingerprint(), *map(after_adding_a_byte, [module.LIBRARY, module.__file__])]
# An upgrade under a running process, which must not pass for the new build.
importlib.reload(module)
with open(module.__file__, "a") as stream:
    stream.write("\\n")
print(*seen, module.fingerprint(), importlib.reload(module).fingerprint())
"""
HITS, MISSES = [True, True], [False, False]


def install(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(ti.__file__).parent, folder / "torch_inplace", ignore=ignored)
    return folder


def run(folder, script, *args):
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(folder.parent / "cache")}
    command = [sys.executable, "-c", script, *args]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout


@pytest.mark.long
def test_processes_share_graphs_until_the_build_or_the_users_tag_changes(tmp_path):
    first, second = install(tmp_path / "first"), install(tmp_path / "second")
    assert json.loads(run(first, TRAIN, "mine")) == [MISSES, "mine"]
    assert json.loads(run(second, TRAIN, "mine")) == [HITS, "mine"]
    assert json.loads(run(second, TRAIN, "other")) == [MISSES, "other"]
    with (second / "torch_inplace" / "_compiler" / "functionalization.py").open("a") as rules:
        rules.write("# A later release.\n")
    assert json.loads(run(second, TRAIN, "mine")) == [MISSES, "mine"]


def test_the_fingerprint_follows_the_contents_of_the_library_and_of_the_python(tmp_path):
    seen = run(install(tmp_path / "copy"), FINGERPRINTS).split()
    assert seen[0] == fingerprint.fingerprint()
    assert len(set(seen)) == 5


def test_another_fingerprint_misses_both_caches(monkeypatch):
    def hits():
        torch.compiler.reset()
        counters.clear()
        x, i, v = torch.ones(2), torch.tensor([1]), torch.ones(1, requires_grad=True)
        torch.compile(ti.inplace_add, fullgraph=True)(x, i, v).backward(x)
        found = (
            counters["aot_autograd"]["autograd_cache_hit"],
            counters["inductor"]["fxgraph_cache_hit"],
        )
        return [count > 0 for count in found]

    old, new = uuid.uuid4().hex, uuid.uuid4().hex
    for build, expected in [(old, MISSES), (old, HITS), (new, MISSES)]:
        monkeypatch.setattr(functionalization, "fingerprint", lambda build=build: build)
        assert hits() == expected
