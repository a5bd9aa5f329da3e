"""Verifies the figures of `passviz accuracy` on an LLM, and measures what they cost.

    python -m benchmarks.accuracy_llm [WAY... | cost]

For each way to quantize, two layers of SmolLM2-135M decode eight tokens with a KV cache. The SQNR
of the model, and of the model with each layer quantized alone, must agree with a plain script's.
`cost` compares `accuracy --trials 0` on the whole model with `passviz record`.
"""

from __future__ import annotations

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import Table, at_once, run_python

_WAYS = (
    *("weight-only", "dynamic", "grouped-4-bit", "embedding", "qat"),
    *("pt2e-static", "pt2e-dynamic", "pt2e-qat", "pt2e-reference"),
)
_MOST_DECIBELS, _MOST_TIME, _MOST_MEMORY = 0.2, 2.0, 1.5
_SCRIPT = "-m", "benchmarks.quantized_llm"
_MEASURE = "-m", "passviz", "accuracy", "--trials", "0", "--json"


def _agrees(way: str, size: str) -> bool:
    """Print how far passviz's figures are from the plain script's. Return whether they agree."""
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "samples.pt")
        plain = run_python(*_SCRIPT, way, size, "--truth", samples).output
        answer = run_python(*_MEASURE, "--inputs", samples, *_SCRIPT, "--", way, size).output
    truth, document = json.loads(plain.splitlines()[-1]), json.loads(answer)
    ours = {layer["module"]: layer["output_sqnr"] for layer in document["layers"]}
    ours[""] = document["sqnr"]
    if ours.keys() != truth.keys() or None in ours.values():
        print(f"| {way} | passviz has {ours}, and the script {truth} |")
        return False
    errors = {name: abs(ours[name] - truth[name]) for name in truth}
    worst = max(error for name, error in errors.items() if name)
    figures = f"{ours['']:.2f} | {truth['']:.2f} | {len(truth) - 1} | {worst:.3f}"
    print(f"| {way} | {figures} |", flush=True)
    return max(errors.values()) <= _MOST_DECIBELS


def _cost() -> int:
    table, script = Table(), (*_SCRIPT, "--", "grouped-4-bit", "full")
    with tempfile.TemporaryDirectory() as folder:
        record = "-m", "passviz", "record", "-o", Path(folder, "trace")
        ours, plain = at_once(*(partial(run_python, *each, *script) for each in (_MEASURE, record)))
    table.row("SmolLM2-135M: CPU time", ours.cpu_seconds, plain.cpu_seconds, "s", _MOST_TIME)
    table.row("SmolLM2-135M: peak memory", ours.megabytes, plain.megabytes, "MB", _MOST_MEMORY)
    return table.exit_code


def smoke() -> None:
    assert _agrees("grouped-4-bit", "tiny")


def main(names: list[str]) -> int:
    ways = [name for name in names if name != "cost"]
    if ways:
        print("| way | dB | by the script | layers | largest difference in a layer |")
        print("|---|---|---|---|---|")
    agreements = [_agrees(way, "small") for way in ways]
    return int((_cost() if "cost" in names else 0) or not all(agreements))


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= {*_WAYS, "cost"}:
        sys.exit(f"Name any of: {', '.join(_WAYS)}, cost")
    sys.exit(main(sys.argv[1:] or [*_WAYS, "cost"]))
