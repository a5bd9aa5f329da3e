"""passviz under `torch.compile`: `python -m benchmarks.compile [overhead] [faults [NAME...]]`.

`overhead` is the CPU time of a compiled training step, without imports, each in a fresh process
whose kernels are built already. `faults` puts `check --numerics` beside torch's CompilerBisector,
each in one process. A first run is slow, since it builds the kernels.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.measure import Table, at_once, on_one_core, run_python

REPEATS = int(os.environ.get("REPEATS", "4"))


def training_step() -> Callable[[], float]:
    """A two-layer GPT-2 of `transformers`, with its dropout and its attention written out."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 4, "n_positions": 16, "vocab_size": 64}
    config = GPT2Config(**sizes, use_cache=False, attn_implementation="eager")
    model, tokens = torch.compile(GPT2LMHeadModel(config).train()), torch.randint(64, (2, 16))

    def step() -> float:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        return float(loss.detach() + sum(p.grad.abs().sum() for p in model.parameters()))

    return step


def step_once(way: str) -> dict[str, Any]:
    import torch

    import passviz

    step = training_step()
    if way == "uncached":
        torch._inductor.config.fx_graph_cache = False
        torch._functorch.config.enable_autograd_cache = False
    is_plain = way in ("cached", "uncached")
    start = time.process_time()
    with (
        contextlib.nullcontext() if is_plain else passviz.record(numerics=way == "checked") as kept
    ):
        result = step()
    seconds = time.process_time() - start
    if kept and way == "checked":
        passviz.assert_clean(kept.trace)
    return {"seconds": seconds, "result": result}


def by_check(name: str) -> dict[str, Any]:
    import passviz
    from benchmarks.compile_faults import FAULTS
    from passviz.tools.check import faults

    fault, start = FAULTS[name], time.perf_counter()
    with passviz.record(numerics=True) as recording:
        is_live = not fault.agrees()
    found = next(iter(faults(recording.trace)), None)
    named = (found.culprit, found.pattern) if found else ("nothing", None)
    answer = ", ".join(filter(None, named)) or "after the fx passes"
    verdict = "right" if named == (fault.culprit, fault.pattern) else "WRONG"
    answer = f"{answer} ({verdict})" if is_live else "this release has no such fault"
    return {"answer": answer, "runs": 1, "seconds": time.perf_counter() - start}


def by_bisector(name: str) -> dict[str, Any]:
    from torch._inductor.compiler_bisector import CompilerBisector

    from benchmarks.compile_faults import FAULTS

    runs, start = 0, time.perf_counter()

    def test() -> bool:
        nonlocal runs
        runs += 1
        return FAULTS[name].agrees()

    with contextlib.redirect_stdout(io.StringIO()):
        found = CompilerBisector.do_bisect(test)
    parts = (found.subsystem, found.debug_info) if found else ()
    answer = ", ".join(dict.fromkeys(str(part) for part in parts if part)) or "nothing"
    return {"answer": answer[:60], "runs": runs, "seconds": time.perf_counter() - start}


_CHILDREN = {"step": step_once, "check": by_check, "bisector": by_bisector}


def in_child(*call: str) -> dict[str, Any]:
    output = run_python("-m", "benchmarks.compile", "child", *call).output
    return json.loads(output.splitlines()[-1])


def overhead() -> int:
    in_child("step", "cached")
    table = Table()
    for label, ours, theirs, repeats, most in (
        ("recorded, beside graph caches off", "recorded", "uncached", REPEATS, 1.10),
        ("graph caches off, beside a warm cache", "uncached", "cached", 1, None),
        ("check --numerics, beside graph caches off", "checked", "uncached", 1, None),
    ):
        pairs = on_one_core(repeats, *(partial(in_child, "step", way) for way in (ours, theirs)))
        if any(a["result"] != b["result"] for a, b in pairs):
            sys.exit(f"The loss or the gradients differ: {label}.")
        seconds = [(a["seconds"], b["seconds"]) for a, b in pairs]
        table.spread(f"GPT-2 training step: {label}", seconds, "s", most)
    return table.exit_code


def faults(names: list[str]) -> int:
    from benchmarks.compile_faults import FAULTS

    print("\n| fault | check | runs | time | CompilerBisector | runs | time |\n" + "|---" * 7 + "|")
    wrong = 0
    for name in names or FAULTS:
        sides = at_once(partial(in_child, "check", name), partial(in_child, "bisector", name))
        cells = (f"{each['answer']} | {each['runs']} | {each['seconds']:.1f} s" for each in sides)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        wrong += "WRONG" in sides[0]["answer"]
    return int(wrong > 0)


def smoke() -> None:
    answer = by_check("crash-in-handler")["answer"]
    assert "WRONG" not in answer, answer


def main(words: list[str]) -> int:
    if words[:1] == ["child"]:
        print(json.dumps(_CHILDREN[words[1]](words[2])))
        return 0
    words = words or ["overhead", "faults"]
    code = overhead() if "overhead" in words else 0
    return code | (faults(words[words.index("faults") + 1 :]) if "faults" in words else 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
