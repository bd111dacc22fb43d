"""Writing tar headers, at a fraction of `tarfile`'s cost."""

import struct
import tarfile

from flowdc.format.tar import BLOCK, NAME_FIELD

__all__ = ["BLOCK", "END_OF_ARCHIVE", "PADDING", "Headers"]

END_OF_ARCHIVE = bytes(2 * BLOCK)
PADDING = [bytes(-remainder % BLOCK) for remainder in range(BLOCK)]  # by size % BLOCK

_MAX_SIZE = 8**11 - 1
_FIELDS = struct.Struct(f"{NAME_FIELD}s 24s 11s 13s 6s 358s")  # pads the name with zeros


class Headers:
    """Makes the ustar headers of regular files that share one modification time."""

    def __init__(self, mtime: int) -> None:
        self._mtime = mtime
        blank = self._general("", 0)
        self._owner, self._time, self._tail = blank[100:124], blank[135:148], blank[154:]
        self._checksum = int(blank[148:154], 8) - sum(blank[124:135])  # without name and size

    def make(self, name: bytes, size: int) -> bytes:
        if len(name) > NAME_FIELD or size > _MAX_SIZE or not name.isascii():
            return self._general(name.decode(), size)
        digits = b"%011o" % size
        checksum = b"%06o" % (self._checksum + sum(name + digits))
        return _FIELDS.pack(name, self._owner, digits, self._time, checksum, self._tail)

    def _general(self, name: str, size: int) -> bytes:
        member = tarfile.TarInfo(name)
        member.size, member.mtime = size, self._mtime
        return member.tobuf(tarfile.PAX_FORMAT, "utf-8")
