"""Computes the checksum that ends each line of a trace.

It covers the line and its number, so a line that was changed, lost, repeated or moved is detected
at that place. It does not depend on earlier lines, so a resumed run can replace the header.
"""

from __future__ import annotations

import zlib

_KEY = b',"c":"'
_LENGTH = len(_KEY + b'abcdef"}')


def with_checksum(line: bytes, number: int) -> bytes:
    """Return a JSON object with its checksum and a newline. `number` counts from 1."""
    body = line[:-1]
    return b'%b%b%06x"}\n' % (body, _KEY, zlib.crc32(body, number) >> 8)


def has_checksum(line: bytes) -> bool:
    return line[-_LENGTH:].startswith(_KEY)


def without_checksum(line: bytes) -> bytes:
    return line[:-_LENGTH] + b"}" if has_checksum(line) else line


def checksum_holds(line: bytes, number: int) -> bool:
    return with_checksum(without_checksum(line), number)[:-1] == line
