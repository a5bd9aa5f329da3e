"""Makes a child process look like other systems, by taking away what those do not allow."""

import ctypes
import errno
import os
import platform
import struct

_LIBC = ctypes.CDLL(None, use_errno=True)
_UNSHARE, _SECCOMP = {"x86_64": (272, 317), "aarch64": (97, 277)}[platform.machine()]
_DROP_CAPABILITY, _CAP_SYS_ADMIN, _NO_NEW_PRIVILEGES, _SET_SECCOMP = 24, 21, 38, 22


def _without_privileges():
    """An ordinary user may mount only in a user namespace."""
    _LIBC.prctl(_DROP_CAPABILITY, ctypes.c_long(_CAP_SYS_ADMIN))


def _forbid(*numbers):
    """Docker and Ubuntu 24.04 forbid namespaces, and old kernels lack the seccomp supervisor."""
    code = [(0x20, 0, 0, 0)]
    for number in numbers:
        code += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    code.append((0x06, 0, 0, 0x7FFF0000))
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    _LIBC.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0)))
    program = struct.pack("HP", len(code), ctypes.addressof(packed))
    assert _LIBC.prctl(_SET_SECCOMP, ctypes.c_long(2), program) == 0


SYSTEMS = {
    "as it is": None,
    "no privileges": _without_privileges,
    "no mounts": lambda: _forbid(_UNSHARE),
    "no mounts or seccomp": lambda: _forbid(_UNSHARE, _SECCOMP),
}


def listing(folder):
    """Every path in a folder, with a stamp that any change to it would move."""
    return {str(path): os.lstat(path).st_ctime_ns for path in (folder, *folder.rglob("*"))}
