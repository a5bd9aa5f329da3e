"""The write guard for Linux 5.5 and later. It needs no privileges, and works inside Docker.

A seccomp filter pauses each system call that would change a file, and a supervisor process decides
from the path whether the call goes ahead. Landlock could also refuse writes, but it needs a newer
kernel, does not say which path it refused, and cannot copy a file before the first write to it.
This guards against accidents, not against a program that tries to get round it.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import re
import select
import signal
import socket
import stat
import struct
import tempfile
from contextlib import suppress
from typing import Literal, NamedTuple, NoReturn

from passviz.isolation.libc import call
from passviz.isolation.private_copy import replace_stand_in

_Effect = Literal["opens", "creates", "removes", "renames", "edits"]
# The positions of a folder descriptor and of a path among a call's arguments.
_Target = tuple[int | None, int | None]


class _Call(NamedTuple):
    numbers: tuple[int | None, int | None]  # on x86-64 and on AArch64
    effect: _Effect
    targets: tuple[_Target, ...]
    flags: int | None = None  # the position of the flags of `open`


_PATH, _AT, _DESCRIPTOR = ((None, 0),), ((0, 1),), ((0, None),)
_CALLS = {
    "open": _Call((2, None), "opens", _PATH, flags=1),
    "openat": _Call((257, 56), "opens", _AT, flags=2),
    "creat": _Call((85, None), "opens", _PATH),
    "mkdir": _Call((83, None), "creates", _PATH),
    "mkdirat": _Call((258, 34), "creates", _AT),
    "mknod": _Call((133, None), "creates", _PATH),
    "mknodat": _Call((259, 33), "creates", _AT),
    "symlink": _Call((88, None), "creates", ((None, 1),)),
    "symlinkat": _Call((266, 36), "creates", ((1, 2),)),
    "rmdir": _Call((84, None), "removes", _PATH),
    "unlink": _Call((87, None), "removes", _PATH),
    "unlinkat": _Call((263, 35), "removes", _AT),
    "rename": _Call((82, None), "renames", ((None, 0), (None, 1))),
    "renameat": _Call((264, 38), "renames", ((0, 1), (2, 3))),
    "renameat2": _Call((316, 276), "renames", ((0, 1), (2, 3))),
    # A hard link to a real file is a way to write to it, so both of its names must be private.
    "link": _Call((86, None), "edits", ((None, 0), (None, 1))),
    "linkat": _Call((265, 37), "edits", ((0, 1), (2, 3))),
    "truncate": _Call((76, 45), "edits", _PATH),
    "chmod": _Call((90, None), "edits", _PATH),
    "fchmod": _Call((91, 52), "edits", _DESCRIPTOR),
    "fchmodat": _Call((268, 53), "edits", _AT),
    "chown": _Call((92, None), "edits", _PATH),
    "lchown": _Call((94, None), "renames", _PATH),
    "fchown": _Call((93, 55), "edits", _DESCRIPTOR),
    "fchownat": _Call((260, 54), "edits", _AT),
    "utime": _Call((132, None), "edits", _PATH),
    "utimes": _Call((235, None), "edits", _PATH),
    "futimesat": _Call((261, None), "edits", _AT),
    "utimensat": _Call((280, 88), "edits", _AT),
    "setxattr": _Call((188, 5), "edits", _PATH),
    "lsetxattr": _Call((189, 6), "renames", _PATH),
    "fsetxattr": _Call((190, 7), "edits", _DESCRIPTOR),
    "removexattr": _Call((197, 14), "edits", _PATH),
    "lremovexattr": _Call((198, 15), "renames", _PATH),
    "fremovexattr": _Call((199, 16), "edits", _DESCRIPTOR),
}
# Programs fall back to the calls above when these are missing: io_uring_setup, openat2, fchmodat2,
# setxattrat and removexattrat.
_HIDDEN = (425, 437, 452, 463, 466)
# For each machine: its column in `_Call.numbers`, its audit code, and the number of `seccomp`.
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_RECEIVE, _ANSWER, _GO_AHEAD = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_SET_NO_NEW_PRIVILEGES, _SET_CHILD_SUBREAPER = 38, 36
_SET_FILTER, _NEW_LISTENER = 1, 8
_CURRENT_FOLDER = -100
_OWN_DESCRIPTORS = re.compile(r"^/(?:proc/self/fd|dev/fd)(?=/)")


def install(writable: str) -> int:
    """Continue in a guarded process, and return the descriptor of the log of refused paths.

    The supervisor must be an ancestor of every guarded process in order to read its memory, and
    must outlive this run for the sake of its checkpoints. So the original process forks the
    supervisor, which forks the process that returns. The original waits, and exits as that does.
    """
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, f"there is no write guard for {platform.machine()}")
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if release < (5, 5):
        raise OSError(errno.ENOSYS, "the write guard needs Linux 5.5 or later")
    with tempfile.TemporaryFile() as file:
        log = os.dup(file.fileno())
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
    status_reader, status_writer = os.pipe()
    group = os.getpgrp()
    if os.fork():
        _exit_like_the_guarded_process(status_reader)
    os.close(status_reader)
    os.setpgid(0, 0)  # so that the supervisor survives when the run's process group is killed
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = socket.socketpair()
    if guarded := os.fork():
        _Supervisor(re.compile(writable), log).serve(ours, guarded, status_writer)
    os.setpgid(0, group)
    os.close(status_writer)
    with ours, theirs:
        listener = _install_filter()
        socket.send_fds(theirs, [b"."], [listener])
        os.close(listener)
    return log


def refused_paths(log: int) -> list[str]:
    """Return the refused paths of this run, whose processes are those of one session."""
    entries = os.pread(log, os.fstat(log).st_size, 0).split(b"\0")
    own = b"%d " % os.getsid(0)
    paths = (os.fsdecode(each.removeprefix(own)) for each in entries if each.startswith(own))
    return list(dict.fromkeys(paths))


def _install_filter() -> int:
    column, machine, seccomp = _MACHINES[platform.machine()]
    # The filter reads the call's number at offset 0, the machine at 4, and the arguments from 16.
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    code.append((_LOAD, 0, 0, 0))
    for number in _HIDDEN:
        code += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for each in _CALLS.values():
        body = [(_RETURN, 0, 0, _ASK)]
        if each.flags is not None:
            writes = [(_LOAD, 0, 0, 16 + 8 * each.flags), (_IF_ANY_BIT, 0, 1, _WRITES)]
            body = [*writes, *body, (_RETURN, 0, 0, _ALLOW)]
        if (own_number := each.numbers[column]) is not None:
            code += [(_IF_EQUAL, 0, len(body), own_number), *body]
    code.append((_RETURN, 0, 0, _ALLOW))
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    program = struct.pack("HP", len(code), ctypes.addressof(packed))
    call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    try:
        return call("syscall", seccomp, _SET_FILTER, _NEW_LISTENER, program)
    except OSError as error:
        raise OSError(error.errno, "it allows neither mounts nor a seccomp supervisor") from error


def _keep_only(*descriptors: int) -> None:
    """Close all others, because the viewer waits for the worker's sockets to close."""
    for name in os.listdir("/proc/self/fd"):
        if int(name) not in descriptors:
            with suppress(OSError):
                os.close(int(name))


def _exit_like_the_guarded_process(status_reader: int) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _keep_only(status_reader)
    code = int(os.read(status_reader, 16) or 1)
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(code)


class _Supervisor:
    """Answers the filter's questions until the last guarded process has ended."""

    def __init__(self, writable: re.Pattern[str], log: int) -> None:
        self._writable, self._log = writable, log
        column = _MACHINES[platform.machine()][0]
        self._calls = {each.numbers[column]: each for each in _CALLS.values()}

    def serve(self, inbox: socket.socket, guarded: int, status_writer: int) -> NoReturn:
        try:
            _keep_only(inbox.fileno(), status_writer, self._log)
            os.chdir("/")
            exits, on_exit = os.pipe2(os.O_NONBLOCK)
            signal.signal(signal.SIGCHLD, lambda number, frame: None)
            signal.set_wakeup_fd(on_exit)
            events = select.poll()
            for descriptor in (exits, *socket.recv_fds(inbox, 1, 1)[1]):
                events.register(descriptor, select.POLLIN)
            while True:
                self._reap(guarded, status_writer)
                for descriptor, event in events.poll():
                    if descriptor == exits:
                        os.read(exits, 4096)
                    elif event & select.POLLIN:
                        self._answer(descriptor)
                    else:
                        events.unregister(descriptor)
        finally:
            os._exit(0)  # from here on, the kernel fails every call that the filter asks about

    def _reap(self, guarded: int, status_writer: int) -> None:
        """Collect the processes that have ended. Raises ChildProcessError once none is left."""
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == guarded:
                with suppress(BrokenPipeError):
                    os.write(status_writer, b"%d" % os.waitstatus_to_exitcode(ended[1]))

    def _answer(self, listener: int) -> None:
        notification = bytearray(_NOTIFICATION.size)
        with suppress(FileNotFoundError, InterruptedError):  # the caller may have been killed
            fcntl.ioctl(listener, _RECEIVE, notification)
            key, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            try:
                code = self._decide(pid, self._calls[number], arguments)
            except (OSError, ValueError, OverflowError) as error:
                code = getattr(error, "errno", None) or errno.EFAULT
            fcntl.ioctl(listener, _ANSWER, _RESPONSE.pack(key, 0, -code, 0 if code else _GO_AHEAD))

    def _decide(self, pid: int, asked: _Call, arguments: list[int]) -> int:
        """Return the errno with which the call fails, or 0 if it may go ahead."""
        for target in asked.targets:
            path = _resolved(_path_of(pid, target, arguments), asked.effect)
            if self._writable.match(path) or (
                asked.effect in ("opens", "edits") and _is_stream(path)
            ):
                continue
            # A call that would fail anyway fails as usual, as `makedirs(exist_ok=True)` expects.
            if asked.effect == "creates" and os.path.lexists(path):
                return errno.EEXIST
            if not os.path.lexists(path if asked.effect == "removes" else os.path.dirname(path)):
                return errno.ENOENT
            os.write(self._log, b"%d %b\0" % (os.getsid(pid), os.fsencode(path)))
            return errno.EROFS
        return 0


def _path_of(pid: int, target: _Target, arguments: list[int]) -> str:
    """Return the absolute path that a paused process has named."""
    folder_at, path_at = target
    folder = _CURRENT_FOLDER if folder_at is None else ctypes.c_int(arguments[folder_at]).value
    path = ""
    if path_at is not None and arguments[path_at]:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            path = os.fsdecode(os.pread(memory.fileno(), 4096, arguments[path_at]).split(b"\0")[0])
    path = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}.get(path, path)
    if os.path.isabs(path):
        return _OWN_DESCRIPTORS.sub(f"/proc/{pid}/fd", path)
    base = os.readlink(f"/proc/{pid}/{'cwd' if folder == _CURRENT_FOLDER else f'fd/{folder}'}")
    return os.path.join(base if os.path.isabs(base) else "/proc/", path)


def _resolved(path: str, effect: _Effect) -> str:
    """Resolve a path as the kernel will, after copying what it passes in a private mirror."""
    resolved, pending, hops = "/", [part for part in path.split("/") if part], 0
    while pending:
        resolved = os.path.normpath(os.path.join(resolved, pending.pop(0)))
        if not os.path.islink(resolved):
            continue
        if pending or effect not in ("creates", "removes"):
            replace_stand_in(resolved)
        if os.path.islink(resolved) and (pending or effect in ("opens", "edits")):
            if (hops := hops + 1) > 40:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            link = os.readlink(resolved)
            pending[:0] = filter(None, link.split("/"))
            resolved = "/" if os.path.isabs(link) else os.path.dirname(resolved)
    return resolved


def _is_stream(path: str) -> bool:
    """Return whether this is a device, a pipe or a kernel setting, and so no file of the user's."""
    if path.startswith(("/proc/", "/sys/")):
        return True
    mode = os.stat(path).st_mode if os.path.exists(path) else stat.S_IFREG
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)
