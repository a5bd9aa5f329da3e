"""Measures `passviz fuzz`: its speed, the planted faults that it finds, and its false alarms.

    python -m benchmarks.fuzz [planted | correct | xnnpack | inductor]... [--jobs N]

`planted` and `correct` run by default. The other two are ten-minute campaigns on upstream's passes,
which leave their findings in `benchmarks/.cache/fuzz`, and run each generated test.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import CACHE, ROOT, run_python
from passviz.platforms import usable_cores

FOLDER = CACHE / "fuzz"
LEAST_SPEED, LEAST_FOUND, MINUTE = 20, 9, 60
_CAMPAIGN_SECONDS = 600


class Pair(NamedTuple):
    """A correct pass, and its version with one planted fault."""

    correct: str
    faulty: str
    fault: str


PAIRS = (
    Pair("FuseReluIntoClamp", "FuseReluIntoSharedClamp", "ignores a second reader"),
    Pair("FoldNegIntoWeight", "FoldNegIntoSharedWeight", "edits a shared weight"),
    Pair("SubToAdd", "SubToAddWithoutAlpha", "drops an optional argument"),
    Pair("MeanToPool", "MeanToPoolOfAnyRank", "assumes a rank"),
    Pair("SquareByMultiplying", "SquareOfAnyDtype", "ignores type promotion"),
    Pair("MergePermutes", "MergePermutesBackwards", "composes in the wrong order"),
    Pair("SinkReluBelowCat", "SinkReluBelowCatOfDistinct", "counts a repeated operand once"),
    Pair("fold_batch_norms", "fold_batch_norms_with_default_eps", "assumes a layer's setting"),
    Pair("move_relus_left", "move_relus_left_forever", "never converges"),
    Pair("scale_after_sum", "scale_by_vector_after_sum", "ignores broadcasting"),
)


def fuzz(*words: str | Path) -> dict[str, Any]:
    """Run the command, and return its JSON with the wall time of the whole run added."""
    command = [sys.executable, "-m", "passviz", "fuzz", "--json", *map(str, words)]
    start = time.monotonic()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3) or not done.stdout:
        raise RuntimeError(done.stderr)
    if failure := (result := json.loads(done.stdout))["failure"]:
        raise RuntimeError(f"The search ended early. {failure}")
    return result | {"wall_seconds": time.monotonic() - start}


def fuzz_pass(pair: Pair, name: str, *options: str) -> dict[str, Any]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    common = ("--target", name, "-o", str(FOLDER / "planted"), *options)
    if name.islower():
        # In its own folder, `benchmarks/profile.py` would hide Python's module of that name.
        script = shutil.copy(ROOT / "benchmarks" / "fuzz_script.py", FOLDER)
        return fuzz(script, *common, "--", name)
    model = FOLDER / f"{pair.correct}.pt2"
    if not model.exists():
        save = f"torch.export.save(program(name), {str(FOLDER)!r} + f'/{{name}}.pt2')"
        imports = "import torch; from benchmarks.fuzz_passes import MODELS, program"
        run_python("-c", f"{imports}\nfor name in MODELS: {save}")
    return fuzz(model, "--backend", "portable", "--pass", f"benchmarks.fuzz_passes:{name}", *common)


def planted(jobs: str) -> bool:
    print("| planted fault | found after | whole run | reports | first report |")
    print("|---|---|---|---|---|")
    found = 0
    for pair in PAIRS:
        # A longer search begins with the same variants, so most need not take the whole minute.
        for seconds in (MINUTE // 4, MINUTE):
            result = fuzz_pass(pair, pair.faulty, "--seconds", str(seconds), "--jobs", jobs)
            if faults := result["faults"]:
                break
        first = min(faults, key=lambda each: each["found_after_seconds"], default=None)
        # A fault that the seed itself has would prove nothing.
        found += bool(first and first["changes"] and first["found_after_seconds"] <= MINUTE)
        after = f"{first['found_after_seconds']} s" if first else "NOT FOUND"
        changes = ", and ".join(first["changes"]) if first else ""
        whole = f"{result['wall_seconds']:.0f} s"
        print(f"| {pair.fault} | {after} | {whole} | {len(faults)} | {changes} |", flush=True)
    print(f"Found {found} of {len(PAIRS)}. The target is {LEAST_FOUND}.\n")
    return found >= LEAST_FOUND


def correct(jobs: str) -> bool:
    print("| correct pass | variants | rewritten | a CPU second | cores used | reports |")
    print("|---|---|---|---|---|---|")
    is_met = True
    for pair in PAIRS:
        result = fuzz_pass(pair, pair.correct, "--seconds", str(MINUTE), "--jobs", jobs)
        speed = result["variants"] / result["cpu_seconds"]
        cores = result["cpu_seconds"] / result["seconds"]
        reports = "; ".join(each["message"] for each in result["faults"]) or result["verdict"]
        counts = f"{result['variants']:,} | {result['rewritten']:,}"
        print(f"| {pair.correct} | {counts} | {speed:.0f} | {cores:.1f} | {reports} |", flush=True)
        is_met &= result["verdict"] == "clean" and speed >= LEAST_SPEED
    print(f"The targets are no report, and {LEAST_SPEED} variants a CPU second.\n")
    return is_met


def campaign(backend: str, jobs: str) -> bool:
    """Fuzz upstream's passes, and return whether every fault's test fails without passviz."""
    from benchmarks.fuzz_models import TARGETS, saved_models

    shutil.rmtree(folder := FOLDER / backend, ignore_errors=True)
    targets = [word for target in TARGETS[backend] for word in ("--target", target)]
    options = ("--backend", backend, "--seconds", str(_CAMPAIGN_SECONDS), "--jobs", jobs)
    result = fuzz(*saved_models(backend, FOLDER), *targets, *options, "-o", folder)
    (FOLDER / f"{backend}.json").write_text(json.dumps(result, indent=2))
    for each in result["targets"]:
        counts = f"{each['rewritten']:,} of {each['variants']:,} variants rewritten"
        print(f"{each['name']}: {each['not_tested'] or counts}")
    confirmed = [is_confirmed(fault) for fault in result["faults"]]
    for fault, is_real in zip(result["faults"], confirmed, strict=True):
        print(f"{'confirmed' if is_real else 'NOT CONFIRMED'}: {fault['message']}")
    return all(confirmed)


def is_confirmed(fault: dict[str, Any]) -> bool:
    if not fault["test"] or "import passviz" in Path(fault["test"]).read_text():
        return False
    command = [sys.executable, "-m", "pytest", "--noconftest", "-c", "/dev/null", fault["test"]]
    done = subprocess.run([*command, "--tb=line"], capture_output=True, text=True, check=False)
    print(*[text for text in done.stdout.splitlines() if text.startswith("E ")][:1])
    return done.returncode == 1


def smoke() -> None:
    pair = PAIRS[7]
    result = fuzz_pass(pair, pair.faulty, "--variants", "300", "--jobs", "1")
    assert any("eps" in fault["message"] for fault in result["faults"]), result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["planted", "correct"])
    parser.add_argument("--jobs", default=str(usable_cores()))
    given = parser.parse_args()
    shutil.rmtree(FOLDER / "planted", ignore_errors=True)
    parts = {"planted": planted, "correct": correct}
    results = [
        parts[part](given.jobs) if part in parts else campaign(part, given.jobs)
        for part in given.parts
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
