"""Content-Encoding, undone in bounded steps so that a bomb meets the size limit first."""

import zlib
from collections.abc import Iterator

from flowdc.format.outcomes import Reason, Rejected

_STEP = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    def __init__(self, encoding: str) -> None:
        self._may_be_raw = encoding == "deflate"  # some servers leave out the zlib header
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def inflate(self, data: bytes) -> Iterator[bytes]:
        if self._may_be_raw and data[0] & 0x0F != 8:
            self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        self._may_be_raw = False
        while True:
            if self._stream.eof:
                if not data.startswith(b"\x1f"):  # anything but a further gzip member is padding
                    return
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(data, _STEP)
            except zlib.error as error:
                raise Rejected(Reason.BAD_RESPONSE, f"cannot decompress: {error}") from None
            data = self._stream.unused_data or self._stream.unconsumed_tail
            if not (piece or data):
                return
            yield piece

    def finish(self) -> None:
        if not self._stream.eof:
            raise Rejected(Reason.CUT_SHORT, "the compressed body ends early")


def inflater_for(content_encoding: str) -> Inflater | None:
    """None for unknown encodings too: object stores repeat nonsense such as `utf-8` here."""
    encoding = content_encoding.strip().lower()
    if encoding in ("br", "zstd"):
        raise Rejected(Reason.BAD_RESPONSE, f"the body is {encoding}-encoded, unasked")
    return Inflater(encoding) if encoding in ("gzip", "x-gzip", "deflate") else None
