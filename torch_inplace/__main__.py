"""`python -m torch_inplace train.py ARGS` runs a program with `enable` on."""

import argparse
import atexit
import os
import runpy
import sys
import types
from pathlib import Path

import torch

from torch_inplace import _self_test, audit, enable


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m torch_inplace", description="Runs a program with torch_inplace.enable() on."
    )
    parser.add_argument("--strict", action="store_true", help="as enable(strict=True)")
    parser.add_argument("--log", action="store_true", help="print the log at the end")
    parser.add_argument(
        "--audit", action="store_true", help="print what does not repeat at the end"
    )
    parser.add_argument(
        "--self-test",
        nargs="?",
        const="",
        metavar="DEVICE",
        help="in place of a program, check the kernels on a device; by default, the accelerator",
    )
    parser.add_argument("-m", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script, and its arguments")
    options = parser.parse_args()
    if bool(options.program) == (options.self_test is not None):
        parser.error("give either a program or --self-test")
    if options.program and not options.m and not Path(options.program[0]).is_file():
        parser.error(f"there is no file {options.program[0]}; a module needs -m")
    if options.self_test is not None:
        device = options.self_test or torch.accelerator.current_accelerator(check_available=True)
        try:
            options.self_test = torch.zeros(1, device=device or "cpu").device
            torch.zeros(1, device=options.self_test).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            parser.error(f"torch cannot use the device {device}: {str(error).splitlines()[0]}")
    return options


def _run(arguments: list[str], is_module: bool) -> None:
    sys.argv = arguments
    # It stays in place, for handlers that pickle the program's classes as the process ends.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if is_module:
        runpy._run_module_as_main(arguments[0])  # type: ignore[attr-defined]
    else:
        path = Path(arguments[0]).absolute()
        sys.path[0], main.__file__ = str(path.resolve().parent), str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(main))


def _run_audited(arguments: list[str], is_module: bool) -> None:
    process = os.getpid()
    with audit() as report:
        try:
            _run(arguments, is_module)
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise
        finally:
            is_parent = os.getpid() == process  # A forked child's findings would be its parent's.
            if is_parent:
                print(report, file=sys.stderr)
    sys.exit(is_parent and any(each.varies_with == "runs" for each in report.findings))


def _main() -> None:
    options = _parse()
    if options.self_test is not None:
        sys.exit(not _self_test.run(options.self_test))
    log = enable(strict=options.strict)
    if options.log:
        atexit.register(print, log, file=sys.stderr)
    (_run_audited if options.audit else _run)(options.program, options.m)


if __name__ == "__main__":
    _main()
