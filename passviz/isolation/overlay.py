"""A copy-on-write view of the whole file system, built from overlayfs mounts.

The run gets its own mount namespace and a new root. In that root, each real file system is the
lower layer of an overlay whose upper layer is in the run's scratch folder. What cannot be overlaid
is mounted read-only, so a write to it fails.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from passviz.diagnostics import log
from passviz.isolation.libc import call
from passviz.isolation.shared import cache_folders, scratch_folders
from passviz.isolation.snapshot import Snapshot
from passviz.isolation.view import View
from passviz.ownership import is_installed

_CLONE_FS, _NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x200, 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _NO_DEVICES, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 4, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = 0xF  # read-only, nosuid, nodev and noexec, which a remount may not drop
_DETACH = 2

_ROOT = Path("/")
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))  # these hold no user's files
_SHARED_MEMORY = Path("/dev/shm")
# A run that is cut off from devices keeps these, which lead to no board or phone.
_LOCAL_DEVICES = re.compile(r"null|zero|full|u?random|tty|nvidia.*|dri|kfd|dxg")


@dataclass(frozen=True)
class Mounts:
    """This process's permission to mount, and its way back to the real files."""

    privileged: bool  # False in a user namespace, where overlayfs can do less
    base: int  # a descriptor of the mount namespace that shows the real files
    real_root: int

    def return_to_base(self) -> None:
        call("unshare", _CLONE_FS)
        call("setns", self.base, _NEW_MOUNTS)


def prepare(scratch: Path) -> Mounts | None:
    """Get permission to mount, or return None where overlays do not work.

    A user namespace cannot be left, and some systems grant one but then refuse mounts in it. So
    the whole set-up is first tried in a child process.
    """
    if sys.platform != "linux":
        return None
    for privileged in (True, False):
        if _works(partial(_try_out, privileged, scratch)):
            mounts = _gain_permission(privileged)
            _keep_bytecode(mounts)
            if not privileged:
                _rename_by_copying()
            return mounts
    return None


class Overlay(View):
    """The view of one run. Creating it moves the calling thread, and its later children, in."""

    # In a user namespace, a file of another user or group cannot be copied to the upper layer, and
    # a child process may ask for a rename that `_rename_by_copying` would have emulated.
    refusal_codes = (errno.EROFS, errno.EOVERFLOW, errno.EXDEV)
    limit = (
        "passviz keeps a script's writes in a copy-on-write layer, and the system cannot put that "
        "layer over this place."
    )

    def __init__(self, mounts: Mounts, scratch: Path) -> None:
        self._mounts = mounts
        self._shared_caches = cache_folders()
        self._disconnected = False
        self._start(scratch, os.getcwd(), None)

    def resume(self, snapshot: Snapshot, scratch: Path) -> None:
        self._start(scratch, None, snapshot)
        if self._disconnected:
            self.disconnect()

    def disconnect(self) -> bool:
        try:
            call("unshare", _NEW_NETWORK)
            _restrict(Path("/dev"), _NO_DEVICES)
        except OSError:
            return False
        while self._sockets:
            with suppress(OSError):
                call("umount2", self._sockets.pop(), _DETACH)
        self._disconnected = True
        return True

    def _start(self, scratch: Path, directory: str | None, snapshot: Snapshot | None) -> None:
        self._mounts.return_to_base()
        self._folder = scratch.resolve() / "view"
        self.changes, self._root = self._folder / "changes", self._folder / "root"
        for folder in (self.changes, self._root):
            folder.mkdir(parents=True)
        if snapshot:
            snapshot.restore(self.changes)
        # A resumed run has these folders in its snapshot, unless the script has deleted them.
        self._anchors = (
            [Path(directory), Path.home(), Path(tempfile.gettempdir()), Path("/var/tmp")]
            if directory
            else []
        )
        call("unshare", _NEW_MOUNTS)
        call("mount", None, _ROOT, None, _RECURSIVE | _PRIVATE, None)
        self._mount_points = _mount_points()
        self._place(_ROOT)
        self._sockets = self._share(_listening_sockets())
        self._share([*self._shared_caches, *scratch_folders(scratch)])
        os.chroot(self._root)
        os.chdir(directory or "/")

    def _place(self, path: Path) -> None:
        """Make the real file or folder at `path`, and all mounts below it, appear in the view."""
        below = [point for point in self._mount_points if path in point.parents]
        if path in _KERNEL_FOLDERS:
            self._bind(path, _RECURSIVE)
            if path == _SHARED_MEMORY.parent:
                self._share(each for each in path.iterdir() if _LOCAL_DEVICES.fullmatch(each.name))
                self._place_if_visible(_SHARED_MEMORY)
        elif self._overlay(path):
            for point in below:
                if not any(other in point.parents for other in below):
                    self._place_if_visible(point)
        elif below:
            self._place_entries(path)
        else:
            self._bind(path)
            _restrict(self._in_view(path), _READ_ONLY)

    def _place_if_visible(self, path: Path) -> None:
        if os.path.exists(path) and os.path.exists(self._in_view(path)):
            self._place(path)

    def _place_entries(self, folder: Path) -> None:
        """Rebuild a folder entry by entry. A user namespace cannot overlay one that has mounts."""
        stand_in = self._upper(folder, "entries")
        is_new = not stand_in.exists()
        stand_in.mkdir(exist_ok=True)
        call("mount", stand_in, self._in_view(folder), None, _BIND, None)
        for path in folder.iterdir() if os.access(folder, os.R_OK | os.X_OK) else ():
            if path.is_symlink():
                if is_new:
                    (stand_in / path.name).symlink_to(os.readlink(path))
                continue
            if is_new:
                (Path.mkdir if os.path.isdir(path) else Path.touch)(stand_in / path.name)
            self._place_if_visible(path)

    def _overlay(self, path: Path) -> bool:
        if not path.is_dir():
            return False
        upper = self._upper(path, "upper")
        work = self._folder / f"work-{upper.name}"
        work.mkdir()
        if not upper.exists():
            self._make_upper(path, upper)
        # Descriptors stand for the paths, which could hold the commas that separate options.
        layers = [os.open(each, os.O_PATH) for each in (path, upper, work)]
        options = "lowerdir={0}{1},upperdir={0}{2},workdir={0}{3}".format("/proc/self/fd/", *layers)
        # Without `volatile`, unmounting would flush the whole disk.
        options += ",volatile,redirect_dir=on" if self._mounts.privileged else ",volatile,userxattr"
        try:
            call("mount", "overlay", self._in_view(path), "overlay", 0, options)
        except OSError:
            return False
        finally:
            for descriptor in layers:
                os.close(descriptor)
        return True

    def _make_upper(self, lower: Path, upper: Path) -> None:
        """Create an upper layer whose root looks like the lower one's."""
        folders = [lower]
        if not self._mounts.privileged:
            # The kernel cannot copy another user's folder up, so the usual ones are made here.
            chains = (each for anchor in self._anchors for each in (*anchor.parents[::-1], anchor))
            folders += [each for each in chains if lower in each.parents and each.is_dir()]
        for folder in folders:
            made, status = upper / folder.relative_to(lower), folder.stat()
            made.mkdir(exist_ok=True)
            made.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            if self._mounts.privileged:
                os.chown(made, status.st_uid, status.st_gid)

    def _share(self, paths: Iterable[Path]) -> list[Path]:
        """Let the view reach these real paths, and return those for which that worked."""
        shared = []
        for path in paths:
            with suppress(OSError):  # it may be gone, or be another user's
                if path.is_dir():
                    self._in_view(path).mkdir(parents=True, exist_ok=True)
                self._bind(path)
                shared.append(path)
        return shared

    def _bind(self, path: Path, flags: int = 0) -> None:
        call("mount", path, self._in_view(path), None, _BIND | flags, None)

    def _in_view(self, path: Path) -> Path:
        return self._root / path.relative_to(_ROOT)

    def _upper(self, path: Path, kind: str) -> Path:
        return self.changes / f"{kind}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"


def _gain_permission(privileged: bool) -> Mounts:
    user, group = os.geteuid(), os.getegid()
    call("unshare", _NEW_MOUNTS if privileged else _NEW_MOUNTS | _NEW_USER)
    if not privileged:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return Mounts(privileged, os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH))


def _try_out(privileged: bool, scratch: Path) -> None:
    """Raise OSError unless a view can be built in which the working folder is writable."""
    must_be_writable = [each for each in (".", tempfile.gettempdir()) if os.access(each, os.W_OK)]
    Overlay(_gain_permission(privileged), Path(tempfile.mkdtemp(dir=scratch)))
    for folder in must_be_writable:
        # Where the scratch folder cannot be an upper layer, everything is mounted read-only.
        tempfile.TemporaryFile(dir=folder).close()


def _works(attempt: Callable[[], None]) -> bool:
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        attempt()
        os._exit(0)
    except BaseException as error:
        log.debug("no overlay: %r", error)
        os._exit(1)


def _restrict(mount_point: Path, flag: int) -> None:
    kept = os.statvfs(mount_point).f_flag & _KEPT_FLAGS
    call("mount", None, mount_point, None, _REMOUNT | _BIND | kept | flag, None)


def _mount_points() -> list[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escape = re.compile(rb"\\([0-7]{3})")
    names = (escape.sub(lambda code: bytes([int(code[1], 8)]), line.split()[4]) for line in lines)
    return sorted({Path(os.fsdecode(name)) for name in names})


def _listening_sockets() -> set[Path]:
    """Return the Unix sockets, such as ssh-agent's, which cannot be reached through an overlay."""
    rows = (line.split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    named = {Path(os.fsdecode(row[7])) for row in rows if row[7:] and row[7].startswith(b"/")}
    return {path.resolve() for path in named if os.path.exists(path) and path.is_socket()}


def _keep_bytecode(mounts: Mounts) -> None:
    """Write the bytecode of installed modules for real, or each run would compile them again."""
    write = SourceFileLoader.set_data

    def set_data(loader: Any, path: str, data: Any, **options: Any) -> None:
        real = f"/proc/self/fd/{mounts.real_root}"
        is_real = is_installed(path) and os.path.exists(real + loader.path)
        write(loader, real + path if is_real else path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]


def _rename_by_copying() -> None:
    """Emulate the renames that overlays in a user namespace refuse, as `mv` does by itself.

    Those are the renames of a folder that existed before the run, and between two overlays.
    """

    def emulated(rename: Callable[..., None]) -> Callable[..., None]:
        @wraps(rename)
        def renaming(src: Any, dst: Any, **options: Any) -> None:
            try:
                rename(src, dst, **options)
            except OSError as error:
                if error.errno != errno.EXDEV or options:
                    raise
                if os.path.isdir(src) and not os.path.islink(src):
                    if os.path.lexists(dst):
                        os.rmdir(dst)  # a rename may replace only an empty folder
                    shutil.copytree(src, dst, symlinks=True)
                    shutil.rmtree(src)
                else:
                    Path(os.fsdecode(dst)).unlink(missing_ok=True)
                    shutil.copy2(src, dst, follow_symlinks=False)
                    os.unlink(src)

        # A partial object, like the builtin, does not become a method when a class holds it.
        return partial(renaming)

    os.rename, os.replace = emulated(os.rename), emulated(os.replace)
