"""Builds the documents that `--json` prints. Scripts rely on their keys, so never rename one."""

from typing import Any

Document = dict[str, Any]
