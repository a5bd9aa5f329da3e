"""Removes absolute paths, script arguments and printed tensors from text that may be shared."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from passviz.trace.recipe import Recipe

MASK = "<argument>"

_Struct = TypeVar("_Struct", bound=msgspec.Struct)

# A path is recognised by its first folder, so that `a /b/c` in source code is left alone. These
# are added to this machine's own, for traces that were recorded elsewhere.
_USUAL_ROOTS = "Users Volumes content data home mnt opt private root scratch tmp usr var workspace"
_SHORTEST_VALUE = 4  # masking "1" or "on" everywhere would garble messages and hide nothing
_SHORTEST_TOKEN = 12
_INSTALLED = re.compile(r".*/((?:site|dist)-packages/.*)", re.DOTALL)
# In a traceback, the source lines under the frame of a file that is not an installed one.
_USERS_LINES = re.compile(r'^(  File "(?!.*(?:site|dist)-packages).*\n)(?:    .*\n)+', re.MULTILINE)
_PRINTED_TENSOR = re.compile(r"\b(tensor|array)\(\s*[-\d\[ni](?:[^()]|\([^()]*\))*\)?")
# These fields hold code or a graph's own data, in which an argument's value is a coincidence.
_CODE_FIELDS = frozenset({"source", "args", "kwargs", "name"})


class Redactor:
    """Shortens the absolute paths in text, and masks the values of a script's arguments."""

    def __init__(
        self, directory: str | None, folders: Iterable[str], values: Iterable[str]
    ) -> None:
        self._directory = directory and os.path.join(directory, "")
        known = _any_of(folder for folder in folders if folder.count("/") > 1)
        roots = _any_of(f"/{name}" for name in {*_USUAL_ROOTS.split(), *os.listdir("/")})
        start, part = f"{known}|{roots}", r"""/[^\s"'`/:,;()\[\]\\]+"""
        # A space belongs to a path only between quotes, or inside a folder that is known.
        self._path = re.compile(
            rf"""(?<=["'])(?:{start})/[^"'\n]*(?=["'])"""
            rf"|(?:file://|(?<![\w/.~]))(?:(?:{known})\b(?:{part})*|(?:{roots})(?:{part})+)"
        )
        values = set(values)
        self._value = re.compile(rf"(?<![^\W_])(?:{_any_of(values)})(?![^\W_])")
        self._token = re.compile(_any_of(each for each in values if _looks_like_a_token(each)))
        # What a line of JSON must contain for there to be anything to remove from it.
        escaped = (msgspec.json.encode(each)[1:-1].decode() for each in values)
        self._hint = re.compile(
            f'{start}|{_any_of(escaped)}|File \\\\"|tensor[(]|array[(]'.encode()
        )

    @classmethod
    def of(cls, recipe: Recipe, is_public: Callable[[str], bool] = lambda value: False) -> Redactor:
        """Return the redactor for a recipe's trace. Values that are `is_public` are not masked."""
        named = (recipe.model, recipe.calibration, recipe.switch_file, *recipe.script[:1])
        folders = [os.path.dirname(path) for path in (*named, *recipe.passes) if path]
        folders += [recipe.directory or "", os.path.expanduser("~")]
        values = (value for word in recipe.arguments for value in _values_in(word))
        return cls(
            recipe.directory,
            [folder for folder in folders if os.path.isabs(folder)],
            [value for value in values if not is_public(value)],
        )

    def text(self, text: str) -> str:
        """Return prose, such as an exception's message, which may also quote a tensor."""
        return self.code(_PRINTED_TENSOR.sub(r"\1(...)", self._value.sub(MASK, text)))

    def code(self, text: str) -> str:
        """Return source code or a name, in which only unmistakable values are masked."""
        return self._path.sub(self._shortened, self._token.sub(MASK, text))

    def struct(self, value: _Struct) -> _Struct:
        """Return a copy of a node, a step, a finding or any other part of a trace."""
        line = msgspec.json.encode(value)
        cleaned = self.line(line)
        return value if cleaned is line else msgspec.json.decode(cleaned, type=type(value))

    def line(self, line: bytes) -> bytes:
        """Return a JSON document with all its strings cleaned, or itself if none needs it."""
        if not self._hint.search(line):
            return line
        return msgspec.json.encode(self._cleaned(msgspec.json.decode(line), "", False))

    def _cleaned(self, data: Any, field: str, is_code: bool) -> Any:
        if isinstance(data, dict):
            return {
                key: self._cleaned(item, key, is_code or key in _CODE_FIELDS)
                for key, item in data.items()
            }
        if isinstance(data, list):
            return [self._cleaned(item, field, is_code) for item in data]
        if not isinstance(data, str):
            return data
        if field == "traceback":
            data = _USERS_LINES.sub(r"\1", data)
        # A single word, such as a dtype or a status, is a value that programs match.
        is_prose = field == "message" or re.search(r"""[\s"']""", data)
        return self.text(data) if is_prose and not is_code else self.code(data)

    def _shortened(self, found: re.Match[str]) -> str:
        path = found[0].removeprefix("file://")
        if installed := _INSTALLED.fullmatch(path):
            return installed[1]
        if self._directory and self._directory != "/" and f"{path}/".startswith(self._directory):
            return path[len(self._directory) :] or "."
        return os.path.basename(path.rstrip("/"))


def public_recipe(recipe: Recipe) -> Recipe:
    """Return the recipe without its folders, its script's arguments and its seed."""

    def name(path: str | None) -> str | None:
        return path and os.path.basename(path.rstrip("/"))

    script = recipe.script[: len(recipe.script) - len(recipe.arguments)]
    return replace(
        recipe,
        model=name(recipe.model),
        script=tuple(name(word) or word for word in script),
        passes=tuple(map(os.path.basename, recipe.passes)),
        imports=tuple(map(os.path.basename, recipe.imports)),
        directory=None,
        switch_file=name(recipe.switch_file),
        calibration=name(recipe.calibration),
        seed=0,
    )


def _values_in(word: str) -> list[str]:
    """Return what could be private in one word of a command line: all but an option's name."""
    values = word.split("=", 1)[1:]
    if not word.startswith("-"):
        values.append(word)
    elif not word.startswith("--") and not values:
        values.append(word[2:])
    return [
        value
        for value in values
        if len(value) >= _SHORTEST_VALUE + 2 * value.replace(".", "").isdigit()
    ]


def _looks_like_a_token(value: str) -> bool:
    """Return whether a value is too unusual to be in a trace by chance. A file's name is not."""
    is_long = len(value) >= _SHORTEST_TOKEN
    return is_long and bool(re.search(r"\d|[A-Z]{4}", value)) and not value.endswith(".py")


def _any_of(texts: Iterable[str]) -> str:
    """Return a regular expression that prefers the longest text, and matches nothing if empty."""
    return "|".join(map(re.escape, sorted(set(texts), key=len, reverse=True))) or "(?!)"
