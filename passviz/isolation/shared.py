"""The places where a worker's writes are real: passviz's scratch folders, and caches."""

from __future__ import annotations

import getpass
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from passviz.scratch import SUFFIX


def scratch_folders(own: Path) -> list[Path]:
    """Return all the scratch folders, given a path in one of them."""
    return list(_scratch_parent(own).glob(f"passviz-*{SUFFIX}"))


def _scratch_parent(own: Path) -> Path:
    chain = (*own.resolve().parents[::-1], own.resolve())
    return next(folder for folder in chain if folder.name.endswith(SUFFIX)).parent


def cache_folders() -> list[Path]:
    """Return the caches of downloads and built kernels, and create those that are missing.

    Without them, every run would download its model and build its kernels again. A cache that
    contains the working folder is left out, because it contains the user's files too.
    """
    variable = os.environ.get
    caches = Path(variable("XDG_CACHE_HOME") or "~/.cache")
    hugging_face = Path(variable("HF_HOME") or caches / "huggingface")
    wanted = (
        variable("HF_HUB_CACHE") or hugging_face / "hub",
        variable("HF_DATASETS_CACHE") or hugging_face / "datasets",
        hugging_face / "xet",
        Path(variable("TORCH_HOME") or caches / "torch", "hub"),
        variable("TORCH_EXTENSIONS_DIR") or caches / "torch_extensions",
        variable("TORCHINDUCTOR_CACHE_DIR") or inductor_cache(),
        platformdirs.user_cache_path("passviz"),
    )
    folders = []
    for each in wanted:
        with suppress(OSError, RuntimeError):  # there may be no home folder, or a read-only one
            folder = Path(each).expanduser().resolve()
            if not Path.cwd().is_relative_to(folder):
                folder.mkdir(parents=True, exist_ok=True)
                folders.append(folder)
    return folders


def inductor_cache() -> Path:
    """Return the folder that Inductor uses by default, without importing torch."""
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return Path(tempfile.gettempdir(), f"torchinductor_{user}")


def writable_pattern(scratch: Path) -> str:
    """Return a POSIX regular expression for the paths at which a write guard allows writes."""
    folders = [re.escape(str(folder)) for folder in cache_folders()]
    temporary = re.escape(str(_scratch_parent(scratch)))
    folders += [f"{temporary}/passviz-[^/]*{re.escape(SUFFIX)}", ".*/__pycache__"]
    # Semaphores and shared memory, as multiprocessing, torch and OpenMP name them.
    shared_memory = "/dev/shm/(sem[.]|psm_|pym-|torch_|nccl-|cuda[.]|__KMP_)"
    return f"^(({'|'.join(folders)})(/|$)|{shared_memory})"
