"""The models that the benchmarks use, exported once and kept in `benchmarks/.cache`.

`python -m benchmarks.models NAME` builds one and prints its path.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from benchmarks.measure import CACHE, ROOT

LLAMA_LAYERS = {"llama-2": 2, "llama-30": 30, "llama-300": 300}  # 121 nodes a layer
VISION = {"resnet18": "resnet18", "mobilenet-v3": "mobilenet_v3_small"}
WIDE_LAYERS = {"weights-270": 16, "weights-1000": 60}  # 16.8 MB a layer
NAMES = ("tiny", *VISION, *LLAMA_LAYERS, *WIDE_LAYERS)

# The options that run only a few passes, for a model whose whole lowering is too slow.
FEW_PASSES = ("--backend", "none", "--dialect", "aten", "--pass", "benchmarks.passes:PASSES")


def model_path(name: str) -> Path:
    """Return the model's .pt2. It is exported in another process, so the caller needs no torch."""
    path = CACHE / f"{name}.pt2"
    if not path.exists():
        command = [sys.executable, "-m", "benchmarks.models", name]
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return path


def trace_path(name: str, few_passes: bool = False) -> Path:
    """Return a trace of the model's XNNPACK lowering, or of `benchmarks/passes.py` alone."""
    path = CACHE / f"{name}{'-few' if few_passes else ''}.passviz"
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        command = [sys.executable, "-m", "passviz", "record", str(model_path(name))]
        subprocess.run(
            [*command, "-o", str(partial), *(FEW_PASSES if few_passes else ())],
            cwd=ROOT,
            check=True,
        )
        partial.replace(path)
    return path


def _export(name: str) -> Path:
    import torch

    torch.manual_seed(0)
    if name == "tiny":  # for benchmarks.smoke; XNNPACK takes all of it but the layer norm
        nn = torch.nn
        model = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 8), nn.LayerNorm(8)
        )
        inputs = (torch.randn(1, 3, 8, 8),)
    elif name in VISION:
        import torchvision

        model = torchvision.models.get_model(VISION[name], weights=None)
        inputs = (torch.randn(1, 3, 224, 224),)
    elif name in WIDE_LAYERS:
        layers = ((torch.nn.Linear(2048, 2048), torch.nn.ReLU()) for _ in range(WIDE_LAYERS[name]))
        model = torch.nn.Sequential(*(part for layer in layers for part in layer))
        inputs = (torch.randn(1, 2048),)
    else:
        from benchmarks.llama import Llama

        model = Llama(LLAMA_LAYERS[name])
        inputs = model.example_inputs()
    CACHE.mkdir(exist_ok=True)
    partial = CACHE / f"partial-{name}.pt2"
    torch.export.save(torch.export.export(model.eval(), inputs), partial)
    return partial.replace(CACHE / f"{name}.pt2")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in NAMES:
        sys.exit(f"Name one of: {', '.join(NAMES)}")
    print(_export(sys.argv[1]))
