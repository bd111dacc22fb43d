"""The chunked transfer coding. Like browsers, it takes bare line feeds, and spaces after a size."""

import re

from flowdc.worker.http.heads import not_http

_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,64})[ \t]*(?:;.*)?")
_LONGEST_LINE = 65_536


class Chunks:
    def __init__(self) -> None:
        self.has_ended = False
        self.rest = b""  # the start of a line or, once the body has ended, what followed it
        self._left = 0  # bytes of the present chunk
        self._is_after_chunk = self._is_in_trailer = False

    def decode(self, data: bytes) -> bytes:
        """The part of the body that `data` holds. Raises Rejected."""
        data, at, pieces = self.rest + data, 0, []
        while at < len(data) and not self.has_ended:
            if self._left:
                pieces.append(piece := data[at : at + self._left])
                at, self._left = at + len(piece), self._left - len(piece)
            elif (end := data.find(b"\n", at)) >= 0:
                self._read_line(data[at:end].strip())
                at = end + 1
            elif len(data) - at > _LONGEST_LINE:
                raise not_http()
            else:
                break
        self.rest = data[at:]
        return b"".join(pieces)

    def _read_line(self, line: bytes) -> None:
        if self._is_in_trailer:
            self.has_ended = not line
        elif self._is_after_chunk and not line:
            self._is_after_chunk = False
        elif not self._is_after_chunk and (size := _SIZE_LINE.fullmatch(line)):
            self._left = int(size[1], 16)
            self._is_after_chunk, self._is_in_trailer = True, not self._left
        else:
            raise not_http()
