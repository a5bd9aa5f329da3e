"""Pretrained models from the Hugging Face hub, exported once and kept, with real samples for each.

`python -m benchmarks.pretrained NAME` builds one and prints its path. They are kept in
`benchmarks/.cache`, or in the folder that `PASSVIZ_BENCHMARK_CACHE` names.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.measure import CACHE, ROOT

RESNET = "timm/resnet18.a1_in1k"
GPT2 = "distilbert/distilgpt2"
NAMES = (RESNET, GPT2)

_TOKENS = 16
_TEXTS = (
    "The train left the station at noon, and by evening it had crossed the river and the hills.",
    "To bake the bread, mix the flour with water and salt, and leave it to rise for two hours.",
    "A compiler turns a program into another one that means the same, but runs on other hardware.",
    "She opened the letter, read it twice, and put it back on the table without saying a word.",
)


def pretrained_path(name: str) -> Path:
    """Return the model's .pt2. It is exported in another process, so the caller needs no torch."""
    path = _cached(name, ".pt2")
    if not path.exists():
        command = [sys.executable, "-m", "benchmarks.pretrained", name]
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return path


def samples_path(name: str) -> Path:
    """Return a `torch.save` file of real inputs. The first is the model's example input."""
    pretrained_path(name)
    return _cached(name, "-samples.pt")


def _cached(name: str, suffix: str) -> Path:
    folder = Path(os.environ.get("PASSVIZ_BENCHMARK_CACHE", CACHE)).absolute()
    return folder / f"{name.partition('/')[2]}{suffix}"


def _resnet() -> tuple[Any, list[tuple[Any, ...]]]:
    """Return ResNet-18, with scikit-learn's two photographs and their halves as samples."""
    import timm
    from PIL import Image
    from sklearn.datasets import load_sample_images

    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photos = load_sample_images().images
    halves = [half for photo in photos for half in (photo[:, :320], photo[:, 320:])]
    return model, [(prepare(Image.fromarray(each))[None],) for each in (*photos, *halves)]


def _gpt2() -> tuple[Any, list[tuple[Any, ...]]]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(GPT2)

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            return self.model(tokens, use_cache=False).logits

    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    return Logits(), [(torch.tensor([tokenizer.encode(text)[:_TOKENS]]),) for text in _TEXTS]


def _export(name: str) -> Path:
    import torch

    model, samples = _resnet() if name == RESNET else _gpt2()
    path = _cached(name, ".pt2")
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(samples, _cached(name, "-samples.pt"))
    partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
    with torch.no_grad():
        torch.export.save(torch.export.export(model.eval(), samples[0]), partial)
    return partial.replace(path)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in NAMES:
        sys.exit(f"Name one of: {', '.join(NAMES)}")
    print(_export(sys.argv[1]))
