"""What a wheel must hold. An editable install would hide anything that is left out."""

import sys
from fnmatch import fnmatch
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parent.parent
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def shipped_files():
    """Each with the package that it is in."""
    for package, folder in SETUP["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            inner = path.parent.relative_to(ROOT / folder).parts
            if path.is_file() and "__pycache__" not in inner and not path.name.startswith("."):
                yield ".".join([package, *inner]), path


def test_every_package_is_discovered():
    for _, path in shipped_files():
        assert path.with_name("__init__.py").exists(), path


def test_every_data_file_is_listed():
    patterns = ["*.py", *SETUP["package-data"]["*"]]
    for _, path in shipped_files():
        assert any(fnmatch(path.name, pattern) for pattern in patterns), path
