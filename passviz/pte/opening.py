"""Opens a .pte on disk together with its .ptd files, and says what is wrong if it cannot."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from passviz.errors import InputError
from passviz.pte.dataflow import contents
from passviz.pte.program import (
    CutShort,
    File,
    Program,
    WrongData,
    mapped,
    read_data_file,
    read_program,
)

_AGAIN = "Copy or export it again."


def open_program(path: Path, data: Sequence[Path] = ()) -> tuple[Program, list[Path]]:
    """Return a program and its .ptd files. Without `data`, those are looked for beside it."""
    with _explained(path):
        pte = File("", [mapped(path)])
        program = read_program(pte)
        needed = missing_keys(program)
    data = list(dict.fromkeys(data)) or _data_beside(path, needed)
    files = [_data_file(each)[0] for each in data]
    try:
        with _explained(path):
            return read_program(pte, files) if files else program, data
    except WrongData as error:
        raise InputError(
            f"{error.file.name} does not belong to {path}: its {error.tensor} has another size. "
            "Name the right file with --data."
        ) from error


def missing_keys(program: Program) -> set[str]:
    """Return the keys of the data that a program refers to, and that its files do not have."""
    keys = {t.name for each in program.methods for t in each.tensors.values() if t.is_external}
    for method in program.methods:
        blobs = (contents(program, method, index) for index in range(len(method.delegates)))
        keys.update(key for blob in blobs if blob for key in blob.keys)
    return keys - program.named_data.keys()


def _data_beside(path: Path, needed: set[str]) -> list[Path]:
    """Return the .ptd files in a program's folder that have data that it needs."""
    own, chosen, unreadable = path.with_suffix(".ptd"), dict[Path, set[str]](), None
    others = sorted(set(path.parent.glob("*.ptd")) - {own}) if needed else []
    for candidate in [own] * own.is_file() + others:
        try:
            keys = _data_file(candidate)[1] & needed - chosen.get(own, set())
        except InputError as error:
            unreadable = unreadable or error
            continue
        if not keys:
            continue
        # Two files of one program may share a few keys, such as those of equal scales.
        if rivals := [each.name for each, has in chosen.items() if keys <= has or has <= keys]:
            raise InputError(
                f"Both {rivals[0]} and {candidate.name} have data for {path}. Name the right "
                "files with --data."
            )
        chosen[candidate] = keys
    if unreadable and needed.difference(*chosen.values()):
        raise unreadable
    return list(chosen)


def _data_file(path: Path) -> tuple[File, set[str]]:
    with _explained(path):
        file = File(path.name, [mapped(path)])
        if file.size < 8 or file.read(4, 4) != b"FT01":
            what = "not an ExecuTorch data file (.ptd)" if file.size else "empty"
            raise InputError(f"{path} is {what}. {_AGAIN}")
        return file, set(read_data_file(file)[1])


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except CutShort as error:
        sizes = f"it has {error.file.size:,} bytes, and needs at least {error.expected:,}"
        raise InputError(f"{path} is cut short: {sizes}. {_AGAIN}") from error
    except (struct.error, LookupError) as error:
        raise InputError(f"{path} is cut short or damaged. {_AGAIN}") from error
