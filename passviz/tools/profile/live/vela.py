"""Collects Vela's cycle estimates for each op on an Ethos-U, from its debug database."""

from __future__ import annotations

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from xml.etree import ElementTree

from passviz.capture.observer import IdOf
from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.trace.timings import OpTime

_OUTPUT_OPTION = "--output-dir="


@dataclass(frozen=True)
class VelaEstimate:
    """Vela's estimate for one partition."""

    machine: str
    ops: tuple[OpTime, ...]


class VelaWatcher:
    """Has Vela write its database, which leaves the command stream as it is. Each blob is passed
    on with its estimate."""

    def __init__(
        self, patches: Patches, id_of: IdOf, found: Callable[[bytes, VelaEstimate], None]
    ) -> None:
        self._patches, self._id_of, self._found = patches, id_of, found
        self._tosa_graph: Any = None
        self._nodes: list[int | None] = []  # for each op of that graph, apart from constants
        self._estimate: VelaEstimate | None = None
        patches.after_import("executorch.backends.arm.operators.node_visitor", self._hook_visitors)
        patches.after_import("executorch.backends.arm.arm_vela", self._hook_vela)

    def _hook_visitors(self, module: ModuleType) -> None:
        self._patches.intercept(module.NodeVisitor._serialize_operator, self._serialize)

    def _hook_vela(self, module: ModuleType) -> None:
        if module.has_vela:
            self._patches.intercept(module.vela_compile, self._compile)
            self._patches.intercept(module.vela.main, self._main)

    def _serialize(
        self, original: Any, /, visitor: Any, node: Any, tosa_graph: Any, *args: Any, **kwargs: Any
    ) -> None:
        if tosa_graph is not self._tosa_graph:
            self._tosa_graph, self._nodes = tosa_graph, []
        self._nodes.append(self._id_of(node))
        original(visitor, node, tosa_graph, *args, **kwargs)

    def _compile(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._estimate = None
        result = original(*args, **kwargs)
        if self._estimate:
            self._found(getattr(result, "processed_bytes", result), self._estimate)
        return result

    def _main(self, original: Any, /, args: list[str] | None = None) -> Any:
        folders = [
            a.removeprefix(_OUTPUT_OPTION) for a in args or () if a.startswith(_OUTPUT_OPTION)
        ]
        if not (args and folders):
            return original(args)
        result = original(["--enable-debug-db", *args])
        try:
            self._estimate = _read_estimate(Path(folders[-1]), self._nodes)
        except (OSError, LookupError, ValueError, ElementTree.ParseError):
            log.exception("Vela's debug database could not be read")  # the method will say so
        return result


def _read_estimate(folder: Path, nodes: list[int | None]) -> VelaEstimate:
    tables = {
        table.get("name"): list(csv.DictReader((table.text or "").strip().splitlines()))
        for table in ElementTree.parse(folder / "out_debug.xml").getroot()
    }
    latest = max(folder.glob("out_summary_*.csv"), key=lambda path: path.stat().st_mtime_ns)
    summary = list(csv.DictReader(latest.read_text().splitlines()))[-1]
    clock = float(summary["core_clock"])
    # `ext_key` is an op's position in the TOSA graph.
    sources = [row for row in tables["source"] if row["operator"] != "Const"]
    sources.sort(key=lambda row: int(row["ext_key"]))
    node_of = dict(zip((row["id"] for row in sources), nodes, strict=False))
    ops = []
    for row in tables["perf"]:
        node = node_of.get(row["source_id"]) if len(sources) == len(nodes) else None
        cycles = int(row["op_cycles"])
        known = () if node is None else (node,)
        ops.append(OpTime(cycles / clock, "npu", row["operator"], known, cycles=cycles))
    machine = summary["accelerator_configuration"].replace("_", "-")
    return VelaEstimate(f"{machine} at {clock / 1e6:g} MHz ({summary['memory_mode']})", tuple(ops))
