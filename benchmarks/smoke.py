"""Runs each benchmark once on its smallest input, so that CI notices when one breaks.

    python -m benchmarks.smoke [NAME...]

A benchmark takes part by defining `smoke()`, which raises if it gets a wrong answer. Timings on so
small an input mean nothing, so they are neither shown nor judged. No `smoke()` may download
anything or need the `benchmarks` extra.
"""

from __future__ import annotations

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import run_python
from benchmarks.models import model_path

_AT_ONCE = 2
_TIMEOUT_SECONDS = 900  # for a benchmark that hangs; none comes near it


def benchmark_names() -> list[str]:
    """Return the modules that define `smoke()`, without importing them."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return [file.stem for file in files if re.search(r"^def smoke\(", file.read_text(), re.M)]


def passes(name: str) -> bool:
    """Run one benchmark's `smoke()` in a fresh process, and print how it went."""
    try:
        timeout = f"signal.alarm({_TIMEOUT_SECONDS})"
        code = f"import signal; {timeout}; from benchmarks.{name} import smoke; smoke()"
        cost = run_python("-c", code)
    except RuntimeError as error:
        print(f"{name}: FAILED\n{error}", flush=True)
        return False
    print(f"{name}: ok, in {cost.wall_seconds:.0f} s", flush=True)
    return True


def main(names: list[str]) -> int:
    known = benchmark_names()
    if not set(names) <= set(known):
        sys.exit(f"Name any of: {', '.join(known)}")
    model_path("tiny")  # exported first, since several benchmarks share the file
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return 0 if all([*pool.map(passes, names or known)]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
