"""`python -m ndpool`, which runs a program under `ndpool.enable()`."""

import argparse
import atexit
import os
import runpy
import sys

from . import _report, enable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m ndpool",
        usage="%(prog)s [--report] [--nan-policy POLICY] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run a Python program, with the pooling of SciPy, scikit-image, xarray and PyTorch on ndpool.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--report", action="store_true", help="end with a table of what ran on ndpool, and what did not"
    )
    parser.add_argument("--nan-policy", choices=["propagate", "omit"], help="what NaNs do in SciPy's filters")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the program, and its own arguments")
    return parser


def _report_at_exit() -> None:
    _report.current = report = _report.Report()
    process = os.getpid()
    # A forked worker that exits has this handler too.
    atexit.register(lambda: process == os.getpid() and print(report, file=sys.stderr))


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    # After "--", argparse gives a module's arguments to the script.
    command = options.script if options.module is None else options.module + options.script
    if not command:
        parser.error("name a script, or a module after -m")
    if options.module is None and not os.path.exists(command[0]):
        parser.error(f"there is no file {command[0]!r}")
    if options.report:
        _report_at_exit()
    enable(nan_policy=options.nan_policy)
    sys.argv[:] = command
    if options.module is not None:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
    runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    main()
