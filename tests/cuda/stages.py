"""Runs the checks that need a GPU, on every core, each within a limit of time.

    python tests/cuda/stages.py [STAGE ...]

It is also the pytest plugin that gives each process its share of a stage's tests.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORES = len(os.sched_getaffinity(0))
NO_TESTS = 5  # pytest's status, which a share may well end with


@dataclass
class Stage:
    name: str
    command: list
    shares: int = 1  # processes that deal its tests among themselves
    variables: dict = field(default_factory=dict)
    shows_all: bool = False


@pytest.hookimpl(trylast=True)  # after -k and -m
def pytest_collection_modifyitems(items):
    share, shares = map(int, os.environ["TORCH_INPLACE_SHARE"].split("/"))
    items[:] = items[share::shares]


def pytest_command(*arguments):
    return [sys.executable, "-m", "pytest", "-p", "stages", "-q", "--tb=short", *arguments]


def gpu_tests(name, shares):
    return Stage(name, pytest_command(f"tests/cuda/test_gpu_{name}.py"), shares)


def table():
    """The CUDA cases of the main suite."""
    skipped = ["tests/cuda"] + ["tests/values/test_properties.py"] * (not find_spec("hypothesis"))
    options = [f"--ignore={path}" for path in skipped]
    return Stage("table", pytest_command("tests", "-k", "cuda", "-m", "not long", *options), 6)


def sanitizer(tool):
    options = ["--tool", tool, "--error-exitcode", "1"]
    kernels = ["--kernel-name", "kns=torch_inplace", "--kernel-name", "kns=cub"]
    files = [f"tests/cuda/test_gpu_{name}.py" for name in ("bits", "segments")]
    tests = pytest_command(*files, "-m", "sanitized")
    # With torch's cache off, each tensor is an allocation of its own, whose bounds the tool knows.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return Stage(tool, ["compute-sanitizer", *options, *kernels, *tests], 8, variables)


def benchmark(name, module):
    return Stage(name, [sys.executable, "-m", f"benchmarks.{module}"], shows_all=True)


BUILD = Stage("build", [sys.executable, "setup.py", "build_ext", "--inplace"])
VALUES = [gpu_tests("bits", 4), gpu_tests("segments", 2), gpu_tests("streams", 1)]
VALUES += [
    Stage("self-test", [sys.executable, "-m", "torch_inplace", "--self-test"], shows_all=True)
]

# The stages of a round run side by side, within its seconds. A timing has the GPU to itself.
ROUNDS = [
    (220, [BUILD]),
    (90, [*VALUES, gpu_tests("graphs", 3), table()]),
    (70, [sanitizer("memcheck"), sanitizer("racecheck")]),
    (90, [benchmark("bench", "gpu")]),
]
ON_REQUEST = [(400, [benchmark("models", "gpu_models")]), (400, [benchmark("sweep", "gpu_sweep")])]


def run_share(stage, share, seconds, logs):
    """Returns its log, and its exit status or None if time ran out."""
    log = logs / f"{stage.name}-{share}.log"
    path = [ROOT, ROOT / "tests/cuda", *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {
        "MAX_JOBS": str(CORES),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": str(2 if stage.shares > 1 else CORES),
        **os.environ,
        **stage.variables,
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONUNBUFFERED": "1",
        "TORCH_INPLACE_SHARE": f"{share}/{stage.shares}",
    }
    with log.open("w") as output:
        try:
            process = subprocess.Popen(
                stage.command,
                cwd=ROOT,
                env=variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            print(error, file=output)
            return log, 127
    try:
        return log, process.wait(seconds)
    except subprocess.TimeoutExpired:
        return log, None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_round(stages, seconds, logs):
    """Prints what each stage has to tell, and returns their outcomes by name."""
    logs.mkdir(parents=True, exist_ok=True)
    outcomes = {}
    with ThreadPoolExecutor(max(CORES, len(stages))) as pool:
        runs = [
            [pool.submit(run_share, stage, share, seconds, logs) for share in range(stage.shares)]
            for stage in stages
        ]
        for stage, shares in zip(stages, runs, strict=True):
            files, statuses = zip(*(share.result() for share in shares), strict=True)
            for log, status in zip(files, statuses, strict=True):
                lines = log.read_text(errors="replace").splitlines()
                shown = (
                    lines if stage.shows_all else lines[-1 if status in (0, NO_TESTS) else -30 :]
                )
                print(f"[{log.stem}]", "\n".join(shown), flush=True)
            if set(statuses) - {0, NO_TESTS, None} or set(statuses) == {NO_TESTS}:
                outcomes[stage.name] = "FAILED"
            else:
                outcomes[stage.name] = "OUT OF TIME" if None in statuses else "passed"
    return outcomes


def main(names):
    rounds = ROUNDS + ON_REQUEST if names else ROUNDS
    known = [stage.name for _, stages in rounds for stage in stages]
    if not set(names) <= set(known):
        sys.exit(f"choose among {', '.join(known)}")
    # A slower machine needs more.
    patience = float(os.environ.get("GPU_PATIENCE", 1))
    logs = Path(os.environ.get("GPU_LOGS", ROOT / "build/cuda/logs"))
    outcomes, summary = {}, []
    for seconds, stages in rounds:
        began = time.monotonic()
        wanted = [stage for stage in stages if stage.name in (names or known)]
        for stage in [stage for stage in wanted if not shutil.which(stage.command[0])]:
            wanted.remove(stage)
            summary.append(f"{stage.name:<12}skipped, since {stage.command[0]} is missing")
        found = run_round(wanted, seconds * patience, logs)
        took = time.monotonic() - began
        summary += [f"{name:<12}{outcome:<14}{took:4.0f} s" for name, outcome in found.items()]
        outcomes |= found
        if found.get("build", "passed") != "passed":
            break
    print("", *summary, f"The logs are in {logs}.", sep="\n")
    return bool(set(outcomes.values()) - {"passed"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
