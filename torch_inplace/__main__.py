"""`python -m torch_inplace train.py ARGS` runs a program with `enable` on."""

import argparse
import atexit
import runpy
import sys
import types
from pathlib import Path

from torch_inplace import enable


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m torch_inplace", description="Runs a program with torch_inplace.enable() on."
    )
    parser.add_argument("--strict", action="store_true", help="as enable(strict=True)")
    parser.add_argument("--log", action="store_true", help="print the log at the end")
    parser.add_argument("-m", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("program", nargs=argparse.PARSER, help="a script, and its arguments")
    options = parser.parse_args()
    program = options.program[0]
    if not options.m and not Path(program).is_file():
        parser.error(f"there is no file {program}; a module needs -m")
    log = enable(strict=options.strict)
    if options.log:
        atexit.register(print, log, file=sys.stderr)
    sys.argv = options.program
    # It stays in place, for handlers that pickle the program's classes as the process ends.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if options.m:
        runpy._run_module_as_main(program)  # type: ignore[attr-defined]
    else:
        path = Path(program).absolute()
        sys.path[0], main.__file__ = str(path.resolve().parent), str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(main))


if __name__ == "__main__":
    _main()
