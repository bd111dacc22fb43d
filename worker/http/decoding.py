"""Content-Encoding, undone in bounded steps so that a bomb meets the size limit first."""

import contextlib
import struct
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.content import is_media

_STEP = 1 << 20
_ENOUGH_TO_JUDGE = 64  # bytes
_MAX_IDLE_INPUT = 4 << 20  # no honest stream takes this much input without giving output
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_ENCODINGS = ("gzip", "x-gzip", "deflate", "br", "zstd")
_MAX_LAYERS = 3


class _Stream:
    """One gzip member, zstd frame or brotli stream, behind one interface."""

    def __init__(self, encoding: str, head: bytes) -> None:
        self.is_through = False
        self.rest = b""  # what came after its end
        self._is_gzip, self._checksum, self._size = encoding != "br" and head[:2] == _GZIP, 0, 0
        self._errors: type[Exception]
        self._read: Callable[[bytes], Iterator[bytes]]
        self._state: Any
        if encoding == "br":
            import brotli  # type: ignore[import-untyped]

            self._state, self._errors, self._read = (
                brotli.Decompressor(),
                brotli.error,
                self._brotli,
            )
        elif encoding == "zstd":
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd

            self._state, self._errors, self._read = (
                zstd.ZstdDecompressor(),
                zstd.ZstdError,
                self._zstd,
            )
        else:
            # Some servers leave out the zlib header that `deflate` calls for.
            is_raw = not (head.startswith(_GZIP) or _has_zlib_header(head))
            bits = -zlib.MAX_WBITS if is_raw else _GZIP_OR_ZLIB
            self._state, self._errors, self._read = zlib.decompressobj(bits), zlib.error, self._zlib

    def read(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from self._read(data)
        except self._errors as error:
            raise Rejected(Reason.BAD_RESPONSE, f"cannot decompress: {error}") from None

    def lacks_only_trailer(self) -> bool:
        """Whether gzip's data is whole: then its trailer, or the rest of that, would end it."""
        trailer = struct.pack("<II", self._checksum, self._size % 2**32)
        for start in range(len(trailer) if self._is_gzip else 0):
            with contextlib.suppress(zlib.error):
                state = self._state.copy()
                if not state.decompress(trailer[start:], 1) and state.eof:
                    return True
        return False

    def _zlib(self, data: bytes) -> Iterator[bytes]:
        while not self._state.eof and (piece := self._state.decompress(data, _STEP)):
            data = self._state.unconsumed_tail
            self._checksum, self._size = zlib.crc32(piece, self._checksum), self._size + len(piece)
            yield piece
        self.is_through, self.rest = self._state.eof, self._state.unused_data

    def _zstd(self, data: bytes) -> Iterator[bytes]:
        while not self._state.eof and (data or not self._state.needs_input):
            yield self._state.decompress(data, _STEP)
            data = b""
        self.is_through, self.rest = self._state.eof, self._state.unused_data

    def _brotli(self, data: bytes) -> Iterator[bytes]:
        while not self.is_through and (
            piece := self._state.process(data, output_buffer_limit=_STEP)
        ):
            data, self.is_through = b"", self._state.is_finished()
            yield piece
        self.is_through = self._state.is_finished()


class Decoder:
    """A body that is not what its label says, but already the item, passes through as it is."""

    def __init__(
        self, encoding: str, is_gzip_file: bool = False, outer: "Decoder | None" = None
    ) -> None:
        """`outer` undoes the encodings that were applied after this one."""
        self._outer = outer
        self.is_through = False  # only padding can follow
        self._encoding, self._is_gzip_file = encoding, is_gzip_file
        self._pending = b""  # the start of the body, or of a further member
        self._stream: _Stream | None = None
        self._is_plain = self._has_output = False
        self._idle_input = 0

    def decode(self, data: bytes, is_last: bool) -> Iterator[bytes]:
        if self._outer:
            for piece in self._outer.decode(data, is_last):
                yield from self._decode_own(piece, is_last=False)
                if self.is_through:  # the padding may be a bomb that no size limit sees
                    return
            yield from self._decode_own(b"", is_last or self._outer.is_through)
            self.is_through |= self._outer.is_through
        else:
            yield from self._decode_own(data, is_last)

    def _decode_own(self, data: bytes, is_last: bool) -> Iterator[bytes]:
        self._idle_input += len(data)
        for piece in filter(None, self._pieces(data, is_last)):
            self._has_output, self._idle_input = True, 0
            yield piece
        if self._idle_input > _MAX_IDLE_INPUT:
            raise Rejected(Reason.BAD_RESPONSE, "the compressed body holds no data")
        stream = self._stream if is_last and not self._is_plain else None
        if stream and not (stream.is_through or stream.lacks_only_trailer()):
            raise Rejected(Reason.CUT_SHORT, "the compressed body ends early")

    def _pieces(self, data: bytes, is_last: bool) -> Iterator[bytes]:
        if self._is_plain:
            yield data
            return
        if self._stream and not self._stream.is_through:
            yield from self._stream.read(data)
            data = self._stream.rest
        data, self._pending = self._pending + data, b""
        while data and not self.is_through:
            if len(data) < _ENOUGH_TO_JUDGE and not is_last:
                self._pending = data
                return
            if self._stream is None:
                data = yield from self._begin(data)
            elif data.startswith((_GZIP, _ZSTD)):
                self._stream = _Stream(self._encoding, data)
                yield from self._stream.read(data)
                data = self._stream.rest
            else:
                self.is_through = True

    def _begin(self, data: bytes) -> Generator[bytes, None, bytes]:
        """Returns what follows the first stream."""
        if is_signed := data.startswith((_GZIP, _ZSTD)):  # a signature knows better than the label
            self._encoding = "zstd" if data.startswith(_ZSTD) else "gzip"
        # Deflate and brotli have no sure signature, so only a try can tell them from text.
        may_be_encoded = self._encoding in ("deflate", "br") or _has_zlib_header(data)
        if self._is_gzip_file and data.startswith(_GZIP):
            # Apache labels a .gz file as it is. Other servers compress it once more.
            with contextlib.suppress(zlib.error):
                inner = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(data, len(_GZIP))
                is_signed = may_be_encoded = inner == _GZIP
        if is_signed or (may_be_encoded and not is_media(data)):
            self._stream = _Stream(self._encoding, data)
            try:
                yield from self._stream.read(data)
                return self._stream.rest
            except Rejected:
                if is_signed or self._has_output:
                    raise
        self._is_plain = True
        yield data
        return b""


def decoder_for(content_encoding: str, is_gzip_file: bool) -> Decoder | None:
    """None for unknown encodings too: object stores repeat nonsense such as `utf-8` here."""
    labels = [label.strip() for label in content_encoding.lower().split(",")]
    known = [label for label in labels if label in _ENCODINGS]
    decoder = None
    for place, label in reversed(list(enumerate(known[-_MAX_LAYERS:]))):
        decoder = Decoder(label, is_gzip_file and place == 0, decoder)
    return decoder


def _has_zlib_header(head: bytes) -> bool:
    # RFC 1950: method 8, a window of at most 32 KiB, no dictionary, and a checksum.
    first_two = int.from_bytes(head[:2])
    return first_two & 0x8F20 == 0x0800 and first_two % 31 == 0
