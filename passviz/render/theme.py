"""Loads themes. A theme is one set of colours for the TUI, the pictures and the HTML report."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from passviz.errors import InputError, did_you_mean
from passviz.files import write_whole
from passviz.render.colour import is_dark

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEFAULT_THEME = "dark"
MAX_THEME_BYTES = 8 * 1024

_HEX_COLOUR = re.compile(r"#([0-9a-f]{3}){1,2}")


@dataclass(frozen=True)
class Theme:
    """A named set of colours, each written as `#rrggbb`."""

    name: str
    background: str
    surface: str
    text: str
    muted: str
    border: str
    wire: str
    accent: str
    selection: str  # the background of selected text
    added: str
    removed: str
    changed: str
    matched: str
    shape: str
    error: str
    warning: str

    @property
    def dark(self) -> bool:
        return is_dark(self.background)


COLOURS = tuple(field.name for field in fields(Theme) if field.name != "name")


def theme_names() -> list[str]:
    """Return the names of the bundled themes, with the default first."""
    names = (Path(entry.name) for entry in files("passviz.themes").iterdir())
    stems = [name.stem for name in names if name.suffix == ".toml"]
    return sorted(stems, key=lambda stem: (stem != DEFAULT_THEME, stem))


def load_theme(name_or_path: str | Path) -> Theme:
    """Load a bundled theme by name, or a theme file that overrides a bundled one's colours."""
    if name := _bundled_name(name_or_path):
        text = (files("passviz.themes") / f"{name}.toml").read_text("utf-8")
        return Theme(name, **tomllib.loads(text))
    path = Path(name_or_path).expanduser()
    settings = _read_settings(path)
    base = settings.pop("base", None)
    colours = {key: _colour(path, key, value) for key, value in settings.items()}
    if base is None:
        base = "dark" if is_dark(colours.get("background", "#000000")) else "light"
    if not _bundled_name(str(base)):
        raise InputError(f"{path}: base = {base!r} is not one of {', '.join(theme_names())}.")
    return replace(load_theme(base), name=path.stem, **colours)


def remembered_theme(default: str = DEFAULT_THEME) -> Theme:
    """Return the theme that the user last chose, or `default` if it can no longer be loaded."""
    with suppress(OSError, ValueError, InputError):
        return load_theme(_choice_file().read_text("utf-8").strip())
    return load_theme(default)


def remember_theme(name_or_path: str | Path) -> None:
    """Save the user's choice of theme. Errors are ignored, as the home folder may be read-only."""
    choice = _bundled_name(name_or_path) or Path(name_or_path).expanduser().resolve()
    with suppress(OSError, InputError):
        _choice_file().parent.mkdir(parents=True, exist_ok=True)
        write_whole(_choice_file(), f"{choice}\n".encode())


def _choice_file() -> Path:
    return user_config_path("passviz") / "theme"


def _bundled_name(name_or_path: str | Path) -> str | None:
    name = re.sub("[ _]", "-", str(name_or_path).strip().lower()).replace("color", "colour")
    return name if name in theme_names() else None


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_THEME_BYTES + 1)
        if len(data) > MAX_THEME_BYTES:
            raise InputError(f"{path} is over {MAX_THEME_BYTES // 1024} KB, the limit for a theme.")
        settings = tomllib.loads(data.decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(
            f"There is no theme {str(path)!r}.{did_you_mean(str(path), theme_names())} "
            f"Name one of {', '.join(theme_names())}, or a .toml file."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read the theme {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write each line as added = "#5fd48a", with quotes.'
        ) from None
    if not settings:
        raise InputError(f'{path} sets nothing. Add lines such as added = "#5fd48a".')
    return settings


def _colour(path: Path, key: str, value: object) -> str:
    if key not in COLOURS:
        hint = did_you_mean(key, ("base", *COLOURS))
        keys = f" A theme may set base, {', '.join(COLOURS)}, outside any [section]."
        raise InputError(f"{path}: {key!r} is not a theme colour.{hint or keys}")
    text = str(value).strip().lower()
    if not _HEX_COLOUR.fullmatch(text):
        raise InputError(f'{path}: {key} = {value!r} is not a colour. Write it as "#5fd48a".')
    return text if len(text) == 7 else "#" + "".join(digit * 2 for digit in text[1:])
