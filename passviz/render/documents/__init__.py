"""What `--json` prints. People script against these keys: add to them, never rename them."""

from typing import Any

Document = dict[str, Any]
