"""Builds a view of all of this machine's files, in which a write goes to a layer on top.

Everything starts read-only, so whatever cannot be given a layer refuses its writes.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat

from . import linux
from .base import is_within

MAX_COPIED_BYTES = 4 << 20
# A GPU's driver writes to all three.
_OF_THE_KERNEL = ("/dev", "/proc", "/sys")
_OF_THE_SYSTEM = (
    *("/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/lost+found", "/root"),
    *("/run", "/sbin", "/snap", "/sys", "/usr", "/var"),
)
_SHARED_MEMORY = "/dev/shm"


def enter_new_namespaces() -> None:
    """Root needs no user namespace, in which it would lose its rights over others' files."""
    user, group = os.geteuid(), os.getegid()
    try:
        linux.call("unshare", linux.CLONE_NEWNS)
    except OSError:
        linux.call("unshare", linux.CLONE_NEWNS | linux.CLONE_NEWUSER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    linux.call("mount", None, "/", None, linux.MS_REC | linux.MS_PRIVATE, None)


def _is_foreign(path: str) -> bool:
    """The kernel cannot copy a file to a layer if its owner or group is unknown in here."""
    status = os.stat(path)
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


def _folder_like(original: str, folder: str) -> None:
    """Makes a folder that is ours, and lets us write no more than the original does."""
    os.mkdir(folder)
    os.chmod(folder, stat.S_IMODE(os.stat(original).st_mode) | 0o700)


class View:
    def __init__(self, scratch: str, named: list[str]) -> None:
        self.root = os.path.join(scratch, "root")
        self.disk, self.memory = (os.path.join(scratch, name) for name in ("layers", "memory"))
        self.named = named
        self.mounts = linux.mount_points()
        self.layers: dict[str, str] = {}
        """This maps each folder to the one that takes what is written below it."""
        self.count = 0
        self.room_bytes = MAX_COPIED_BYTES
        with open("/proc/self/uid_map") as ids:
            self.knows_all_users = int(ids.read().split()[2]) > 1

    def build(self, writable: list[str]) -> None:
        for folder in (self.root, self.disk, self.memory):
            os.mkdir(folder)
        linux.bind_read_only("/", self.root)
        linux.call("mount", "tmpfs", self.memory, "tmpfs", 0, "size=100%")
        self._cover("/")
        for folder in filter(os.path.isdir, _OF_THE_KERNEL):
            linux.bind(folder, self.root + folder)
        if os.path.isdir(_SHARED_MEMORY) and not self._overlay(_SHARED_MEMORY, [self.memory]):
            raise OSError(f"{_SHARED_MEMORY} takes no overlay")
        self._keep_sockets()
        for folder in filter(os.path.isdir, writable):
            # The scratch folder holds this view, which must not show up inside itself.
            depth = 0 if is_within(self.root, [folder]) else linux.MS_REC
            linux.call("mount", folder, self.root + folder, None, linux.MS_BIND | depth, None)
        linux.bind(self.memory, self.root + self.memory)
        os.chdir(self.root)
        linux.call("mount", ".", "/", None, linux.MS_MOVE, None)

    def _cover(self, folder: str) -> None:
        if is_within(folder, _OF_THE_KERNEL) or not os.path.isdir(folder):
            return
        below = [path for path in self.mounts if path != folder and is_within(path, [folder])]
        may_write = os.access(folder, os.W_OK)
        is_wanted = any(is_within(path, [folder]) for path in [*self.named, *below])
        if not (may_write or is_wanted) and is_within(folder, _OF_THE_SYSTEM):
            return
        own = self.mounts[max((p for p in self.mounts if is_within(folder, [p])), key=len)]
        takes_writes = not own.is_read_only and own.kind != "autofs"
        outermost = [path for path in below if not is_within(os.path.dirname(path), below)]
        # In a user namespace, the kernel gives no overlay to a folder with a mount below it.
        if takes_writes and (self.knows_all_users or not below):
            has_layer = self._overlay(folder, [self.disk, self.memory])
            for path in outermost if has_layer else ():
                with contextlib.suppress(OSError):  # it is hidden under another, or not ours to see
                    self._show(path)
            if has_layer or not below:
                self._cover_all(outermost)
                return
        if not (takes_writes and os.access(folder, os.R_OK)):
            self._cover_all(outermost)
            return
        with os.scandir(folder) as listing:
            entries = list(listing)
        if may_write:
            self._stand_in(folder, entries)
        self._cover_all([entry.path for entry in entries if entry.is_dir(follow_symlinks=False)])

    def _cover_all(self, folders: list[str]) -> None:
        for folder in folders:
            with contextlib.suppress(FileNotFoundError):
                self._cover(folder)

    def _show(self, path: str) -> None:
        if not is_within(path, _OF_THE_KERNEL):
            linux.bind_read_only(path, self.root + path)

    def _new_layer(self, store: str, original: str) -> str:
        self.count += 1
        _folder_like(original, layer := os.path.join(store, str(self.count)))
        return layer

    def _overlay(self, folder: str, stores: list[str]) -> bool:
        """Tries each store, since a layer cannot lie on NFS or on another overlay."""
        for store in stores:
            with contextlib.suppress(OSError):
                self._mount_overlay(folder, store)
                return True
        return False

    def _mount_overlay(self, folder: str, store: str) -> None:
        layer = self._new_layer(store, folder)
        os.mkdir(work := f"{layer}.work")
        if not self.knows_all_users:
            self._prepare_named(folder, layer)
        os.chdir(store)  # a comma or a colon in a path would end its option
        lower = os.open(folder, os.O_PATH)
        places = f"lowerdir=/proc/self/fd/{lower},upperdir={self.count},workdir={self.count}.work"
        # Without `volatile`, each sample would end by flushing the whole disk.
        options = f"{places},userxattr,volatile"
        try:
            linux.call("mount", "overlay", self.root + folder, "overlay", 0, options)
        finally:
            os.close(lower)
        for part in ("work", "work/incompat", "work/incompat/volatile"):
            os.chmod(os.path.join(work, part), 0o700)  # or its owner could not delete it
        self.layers[folder] = layer

    def _prepare_named(self, folder: str, layer: str) -> None:
        """Copies the way to each path that the workload names, where the kernel could not."""
        for path in (path for path in self.named if is_within(path, [folder])):
            steps = os.path.relpath(path, folder).split(os.sep)
            ways = [os.path.join(folder, *steps[: count + 1]) for count in range(len(steps))]
            ways = [way for way in ways if os.path.exists(way)]
            if not (any(map(_is_foreign, ways)) and os.access(ways[-1], os.W_OK)):
                continue
            for way in ways:
                copy = os.path.join(layer, os.path.relpath(way, folder))
                if os.path.isdir(way) and not os.path.exists(copy):
                    _folder_like(way, copy)
                elif os.path.isfile(way) and _is_foreign(way):
                    self._copy(way, copy)

    def _copy(self, file: str, copy: str) -> bool:
        if (size := os.path.getsize(file)) > self.room_bytes or not os.access(file, os.R_OK):
            return False
        self.room_bytes -= size
        shutil.copy2(file, copy)
        return True

    def _stand_in(self, folder: str, entries: list[os.DirEntry[str]]) -> None:
        """Puts a folder of ours in its place, with its small files, and the rest read-only."""
        layer, shown = self._new_layer(self.disk, folder), []
        for entry in entries:
            copy = os.path.join(layer, entry.name)
            with contextlib.suppress(FileNotFoundError):  # it has gone since it was listed
                if entry.is_symlink():
                    os.symlink(os.readlink(entry.path), copy)
                elif not (entry.is_file() and self._copy(entry.path, copy)):
                    os.mkdir(copy) if entry.is_dir() else open(copy, "x").close()
                    shown.append(entry.path)
        linux.bind(layer, self.root + folder)
        for path in shown:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._show(path)
        self.layers[folder] = layer

    def _keep_sockets(self) -> None:
        """Through an overlay, nothing could connect to a database, an agent or a display."""
        with open("/proc/net/unix", errors="surrogateescape") as table:
            names = {line.rstrip("\n").split(None, 7)[-1] for line in table}
        for name in (name for name in names if name.startswith("/")):
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK(os.stat(path := os.path.realpath(name)).st_mode):
                    linux.bind(path, self.root + path)
