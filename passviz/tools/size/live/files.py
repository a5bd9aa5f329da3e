"""Attributes the bytes of a program's .pte and .ptd files, without copying them.

ExecuTorch holds each file as a `Cord`: a flatbuffer, followed by the same `bytes` objects that the
emitter and the delegates made, with padding between them. So each piece can be recognized by its
identity.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from executorch.exir.schema import Tensor, TensorDataLocation
from torch import fx

from passviz.capture.observer import IdOf
from passviz.tools.size.result import PartKind, StoredPart

# Maps each named-data key to the nodes that it was stored for, and whether it is their value.
DataOwners = dict[str, dict[int, bool]]

_SAMPLE_BYTES = 64


@dataclass
class _Buffer:
    """Bytes that the program stores, and the nodes that they belong to."""

    data: Any  # bytes, or a FileBackedData
    kind: PartKind
    label: str = ""
    weights: list[int | None] = field(default_factory=list)
    serves: list[int | None] = field(default_factory=list)
    delegates: list[int | None] = field(default_factory=list)


class _Contents:
    """Gives equal buffers the same number.

    It fully compares only those with equal size and ends.
    """

    def __init__(self) -> None:
        self._alike: dict[tuple[int, bytes], list[Any]] = {}

    def number(self, data: Any) -> int:
        in_memory = isinstance(data, bytes)
        sample = data[:_SAMPLE_BYTES] + data[-_SAMPLE_BYTES:] if in_memory else data.sha256()
        alike = self._alike.setdefault((len(data), sample), [])
        for earlier in alike:
            if not in_memory or earlier == data:
                return id(earlier)
        alike.append(data)
        return id(data)


def stored_parts(manager: Any, id_of: IdOf, owners: DataOwners) -> list[StoredPart]:
    """Return the parts of each file. They add up to the file's size."""
    contents = _Contents()
    buffers = [*_constants(manager, id_of), *_delegate_data(manager, id_of, owners, contents)]
    buffers = [buffer for buffer in buffers if len(buffer.data)]
    files = {"": manager._pte_data._buffers}
    for tag, cord in manager._tensor_data.items():
        files[f"{tag.removesuffix('.ptd')}.ptd"] = cord._buffers
    known = {id(buffer.data): buffer for buffer in buffers}
    written = {id(piece) for pieces in files.values() for piece in pieces}
    unwritten = [buffer for buffer in buffers if id(buffer.data) not in written]
    # Unless `extract_delegate_segments` is set, blobs lie inside the flatbuffer.
    inline = [buffer for buffer in unwritten if buffer.kind == "delegate"]
    merged = {contents.number(each.data): each for each in unwritten if each.kind != "delegate"}

    parts: list[StoredPart] = []
    firsts: dict[int, int] = {}

    def add(buffer: _Buffer, file: str) -> None:
        number = contents.number(buffer.data)
        # A .ptd stores one copy of data that both the CPU and a delegate use.
        sharers = [buffer, *([merged[number]] if file and number in merged else [])]
        weights, serves, delegates = (
            tuple(dict.fromkeys(filter(None, (n for each in sharers for n in getattr(each, name)))))
            for name in ("weights", "serves", "delegates")
        )
        label = "" if weights or serves else buffer.label
        size, same_as = len(buffer.data), firsts.get(number)
        firsts.setdefault(number, len(parts))
        parts.append(
            StoredPart(buffer.kind, size, file, label, weights, serves, delegates, same_as)
        )

    for file, (flatbuffer, *pieces) in files.items():
        inside = [] if file else inline
        parts.append(
            StoredPart("program", len(flatbuffer) - sum(len(b.data) for b in inside), file)
        )
        for buffer in inside:
            add(buffer, file)
        padding = 0
        for piece in pieces:
            if id(piece) in known:
                add(known[id(piece)], file)
            elif isinstance(piece, bytes) and piece.count(0) == len(piece):
                padding += len(piece)
            else:
                parts.append(StoredPart("unknown", len(piece), file))
        if padding:
            parts.append(StoredPart("padding", padding, file))
    return parts


def _constants(manager: Any, id_of: IdOf) -> list[_Buffer]:
    emitted = manager._emitter_output
    constants = [_Buffer(each.storage, "constant") for each in emitted.program.constant_buffer]
    states = [_Buffer(each.storage, "initial_state") for each in emitted.mutable_data or ()]
    externals = [_Buffer(data, "constant") for data in emitted.external_constant_buffer]
    by_name = {
        name: externals[index]
        for names in (emitted.external_constant_map or {}).values()
        for name, index in names.items()
    }

    def buffer_of(tensor: Any) -> _Buffer | None:
        extra = tensor.extra_tensor_info
        if extra and extra.location == TensorDataLocation.EXTERNAL:
            return by_name.get(extra.fully_qualified_name)
        index = tensor.data_buffer_idx
        return (states if tensor.allocation_info else constants)[index] if index else None

    for plan in emitted.program.execution_plan:
        tensors = (value.val for value in plan.values if isinstance(value.val, Tensor))
        # Placeholders are emitted first and in order. Other tensors are views of them or have no
        # node.
        placeholders = iter(_constant_placeholders(manager, plan.name))
        for buffer in filter(None, map(buffer_of, tensors)):
            node = next(placeholders, None)
            if node and node.meta["spec"].nbytes() == len(buffer.data):
                buffer.weights.append(id_of(node))
            buffer.label = buffer.label or (node.name if node else f"a constant of {plan.name}")
    return [*constants, *states, *externals]


def _constant_placeholders(manager: Any, method: str) -> list[fx.Node]:
    if method not in manager.methods:  # a constant method has no graph
        return []
    placeholders = manager.exported_program(method).graph.find_nodes(op="placeholder")
    return [node for node in placeholders if getattr(node.meta.get("spec"), "const", False)]


def _delegate_data(
    manager: Any, id_of: IdOf, owners: DataOwners, contents: _Contents
) -> list[_Buffer]:
    blobs = {
        contents.number(each.data): _Buffer(each.data, "delegate")
        for each in manager._emitter_output.program.backend_delegate_data
    }
    store = manager._named_data
    named = [_Buffer(data, "delegate_constant") for data in (store.buffers if store else ())]
    by_key = {key: named[entry.buffer_index] for key, entry in _entries(store)}
    for key, buffer in by_key.items():
        buffer.label = buffer.label or key
        for node_id, is_value in owners.get(key, {}).items():
            (buffer.weights if is_value else buffer.serves).append(node_id)
    for method in sorted(manager.methods):
        for node, delegate in _delegates(manager.exported_program(method).graph_module):
            blob = blobs.get(contents.number(delegate.processed_bytes))
            keys = (key for key, _ in _entries(delegate.named_data_store_output))
            for each in filter(None, (blob, *map(by_key.get, keys))):
                each.delegates.append(id_of(node))
            if blob:
                blob.label = delegate.backend_id
    return [*blobs.values(), *named]


def _entries(store: Any) -> Iterator[tuple[str, Any]]:
    for entries in (store.pte_data, *store.external_data.values()) if store else ():
        yield from entries.items()


def _delegates(module: fx.GraphModule) -> Iterator[tuple[fx.Node, Any]]:
    for node in module.graph.find_nodes(op="get_attr"):
        held = getattr(module, str(node.target), None)
        if isinstance(held, fx.GraphModule):
            yield from _delegates(held)
        elif hasattr(held, "processed_bytes"):
            yield node, held
