"""Opening a row's file, and nothing outside the folders that --allow-source names.

A path is resolved and checked, and then opened name by name without following a link. So a link
that is swapped in after the check leads nowhere.
"""

import errno
import functools
import os
import stat
import weakref

from flowdc.errors import FlowdcError
from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.sources import AllowedSources

OUTSIDE = "no --allow-source names this place"

_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# O_PATH, where there is one, passes through a folder that we may not list.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_MAY_BE_A_LINK = (errno.ELOOP, errno.ENOTDIR)
_ITS_OWN_FAULT = (errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG, errno.EIO)


class Files:
    def __init__(self, allowed: AllowedSources) -> None:
        self._allowed = allowed
        self._real_folder = functools.lru_cache(4096)(allowed.real_path)
        self._roots: dict[str, int] = {}

    def open(self, path: str) -> tuple[int, int]:
        """The descriptor and size of a regular file. Raises Rejected, whose words name no path."""
        folder, slash, name = path.rpartition("/")
        try:
            if name not in ("", ".", "..") and (real := self._real_folder(folder + slash)):
                try:  # most files are no links, and resolving a path takes longer than opening it
                    return self._open_real(os.path.join(real, name))
                except Rejected:
                    pass
                except OSError as error:
                    if error.errno not in _MAY_BE_A_LINK:
                        raise
            return self._open_real(self._allowed.real_path(path))
        except OSError as error:
            raise failure_of(error) from None

    def _open_real(self, path: str) -> tuple[int, int]:
        if "\0" in path or not (root := self._allowed.folder_of(path)):
            raise Rejected(Reason.SOURCE_NOT_ALLOWED, OUTSIDE)
        *folders, name = path[len(root) :].split("/")
        folder = _descend(self._root(root), folders)
        try:
            # Looked at first, as merely opening a device may have an effect.
            _check_regular(os.stat(name or ".", dir_fd=folder, follow_symlinks=False))
            file = os.open(name, _FILE, dir_fd=folder)
        finally:
            if folders:
                os.close(folder)
        try:
            return file, _check_regular(os.fstat(file))
        except BaseException:
            os.close(file)
            raise

    def _root(self, root: str) -> int:
        """A worker that lacks the folder must not record its files as missing."""
        if root not in self._roots:
            top = os.open("/", _FOLDER)
            try:
                opened = _descend(top, [".", *filter(None, root.split("/"))])
            except OSError as error:
                raise FlowdcError(
                    f"This worker cannot open --allow-source {root} ({error.strerror}). "
                    "Every worker needs that folder at this very path."
                ) from None
            finally:
                os.close(top)
            weakref.finalize(self, os.close, opened)
            self._roots[root] = opened
        return self._roots[root]


def failure_of(error: OSError) -> Exception:
    """The row's failure. An error that is the worker's, as with too many open files, stays."""
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return Rejected(Reason.NOT_FOUND, "no such file")
    if error.errno in _ITS_OWN_FAULT:
        return Rejected(Reason.UNREADABLE_FILE, os.strerror(error.errno))
    return error


def _descend(start: int, names: list[str]) -> int:
    folder = start
    for name in names:
        parent = folder
        try:
            folder = os.open(name, _FOLDER, dir_fd=parent)
        finally:
            if parent != start:
                os.close(parent)
    return folder


def _check_regular(status: os.stat_result) -> int:
    if not stat.S_ISREG(status.st_mode):
        raise Rejected(Reason.UNREADABLE_FILE, "not a regular file")
    return status.st_size
