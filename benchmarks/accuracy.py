"""Measures the cost of `passviz accuracy` on pretrained models, and verifies its SQNR figures.

    python -m benchmarks.accuracy [resnet18 | distilgpt2]

A plain script quantizes the model without and with each suggested setting, and must measure the
same SQNR. The cost is the CPU time without fix trials, relative to `passviz record --quantize`.
"""

from __future__ import annotations

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import Cost, Table, at_once, run_python
from benchmarks.models import model_path
from benchmarks.pretrained import GPT2, RESNET, pretrained_path, samples_path
from passviz.tools.accuracy.result import EXACT

_MODELS = {"resnet18": RESNET, "distilgpt2": GPT2}
_MOST_COST, _MOST_DECIBELS = 2.0, 0.05
_PLAIN = """
import sys
import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from passviz.backends.xnnpack import quantizer as default_quantizer

torch.set_num_threads(1)
torch.set_grad_enabled(False)
samples = torch.load(sys.argv[2])

def outputs(module):
    return torch.cat([module(*sample) for sample in samples]).double()

for setting in sys.argv[3:]:
    module, quantizer = torch.export.load(sys.argv[1]).module(), default_quantizer()
    expected = outputs(module)
    exec(setting)
    prepared = prepare_pt2e(module, quantizer)
    outputs(prepared)
    noise = outputs(convert_pt2e(prepared)) - expected
    print(float(10 * torch.log10(expected.square().sum() / noise.square().sum())))
"""


def _beside_recording(*given: str | Path) -> tuple[Cost, ...]:
    with tempfile.TemporaryDirectory() as folder:
        measure = "accuracy", *given, "--trials", "0"
        commands = measure, ("record", *given, "-o", Path(folder, "trace"))
        return at_once(*(partial(run_python, "-m", "passviz", *words) for words in commands))


def _verify(name: str, model: Path, samples: Path, *options: str) -> tuple[list[str], bool]:
    """Compare the command's JSON with the plain script. Return a report, and whether they agree."""
    given: list[str | Path] = [model, "--calibration", samples, *options]
    [method] = json.loads(run_python("-m", "passviz", "accuracy", *given, "--json").output)[
        "methods"
    ]
    stated = {"": method["sqnr"]} | {fix["setting"]: fix["sqnr"] for fix in method["fixes"]}
    plain = run_python("-c", _PLAIN, model, samples, *stated).output.split()
    lines, agrees = [f"\n{name}: {method['text']} Settings tried: {method['trials']}."], True
    for (setting, ours), theirs in zip(stated.items(), map(float, plain), strict=True):
        agrees &= abs(ours - min(theirs, EXACT)) <= _MOST_DECIBELS
        lines.append(f"{ours:.2f} dB, by a plain script {theirs:.2f}: {setting or 'unchanged'}")
    return lines, agrees


def smoke() -> None:
    import torch

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        model, samples = model_path("tiny"), Path(folder, "samples.pt")
        torch.save([(torch.randn(1, 3, 8, 8),) for _ in range(2)], samples)
        lines, agrees = _verify("tiny", model, samples, "--trials", "1")
    assert agrees, lines


def main(names: list[str]) -> int:
    table, lines, wrong = Table(), [], False
    for name in names:
        model, samples = pretrained_path(_MODELS[name]), samples_path(_MODELS[name])
        for label, options in (
            ("the example input", ("--quantize",)),
            ("real samples", ("--calibration", samples)),
        ):
            cost, recording = _beside_recording(model, *options)
            seconds = cost.cpu_seconds, recording.cpu_seconds
            table.row(f"{name}, {label}: accuracy beside record", *seconds, "s", _MOST_COST)

        report, agrees = _verify(name, model, samples)
        lines += report
        wrong |= not agrees
    print(*lines, sep="\n")
    return table.exit_code or int(wrong)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(_MODELS):
        sys.exit(f"Name any of: {', '.join(_MODELS)}")
    sys.exit(main(sys.argv[1:] or ["resnet18"]))
