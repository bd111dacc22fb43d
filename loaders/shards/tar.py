"""The WebDataset convention: neighbouring members that share a name up to its first dot."""

import tarfile
import zlib
from typing import Any, BinaryIO

from flowdc.format.ledger import SIDECAR_SUFFIXES
from flowdc.format.names import ITEM_SUFFIXES

BLOCK = 512
NAME_FIELD = 100

_FILE_TYPES = b"07\0"
_PAX_HEADER, _GNU_LONG_NAME = b"xL"
_ADLER_MODULUS = 65521
_BLANK_CHECKSUM = 8 * ord(" ")
_ENDING = 6  # a dot, the longest suffix, and the name's end
_OWN_SUFFIXES = {
    f".{suffix}".encode().ljust(_ENDING, b"\0"): suffix
    for suffix in (*ITEM_SUFFIXES.values(), *SIDECAR_SUFFIXES)
}


def split_name(name: str) -> tuple[str, str]:
    """A member's key and suffix. The suffix is empty if the member belongs to no sample."""
    dot = name.find(".", start := name.rfind("/") + 1)
    return (name[:dot], name[dot + 1 :].lower()) if dot > start else (name, "")


def unpack(span: bytes) -> list[tuple[str, bytes]]:
    """The files in a stretch of a tar, at a fraction of `tarfile`'s cost. Raises ValueError."""
    files, position, long_name = [], 0, b""
    while position < len(span):
        header = span[position : position + BLOCK]
        size = _checked_size(header)
        position += BLOCK
        content = span[position : position + size]
        if len(content) < size:
            raise ValueError("a member runs past the sample's end")
        position += size + -size % BLOCK
        if (kind := header[156]) == _PAX_HEADER:
            long_name = _pax_path(content)
        elif kind == _GNU_LONG_NAME:
            long_name = content.rstrip(b"\0")
        else:
            if kind in _FILE_TYPES:
                name = long_name or _short_name(header)
                files.append((name.decode(errors="surrogateescape"), content))
            long_name = b""
    if not files:
        raise ValueError("it has no members")
    return files


def unpack_own(span: bytes, key: str) -> dict[str, Any]:
    """A sample that FLOW-DC wrote, whose headers are all plain. Raises ValueError."""
    sample: dict[str, Any] = {"__key__": key}
    stem, position, end = key.encode(), 0, len(span)
    while position < end:
        dot = position + len(stem)
        suffix = _OWN_SUFFIXES.get(span[dot : dot + _ENDING])
        if not suffix or span[position:dot] != stem:
            raise ValueError("a member is not where the ledger says")
        size = int(span[position + 124 : position + 135], 8)
        position += BLOCK
        if not 0 <= size <= end - position:
            raise ValueError("a member runs past the sample's end")
        sample[suffix] = span[position : position + size]
        position += size + -size % BLOCK
    return sample


def _checked_size(header: bytes) -> int:
    checksum = header[148:156]
    # Adler-32's low half is one more than the sum of the bytes, and far quicker than sum().
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(checksum) + _BLANK_CHECKSUM
    try:
        size = int(header[124:136].strip(b"\0 "), 8)
        if size >= 0 and (total - int(checksum.strip(b"\0 "), 8)) % _ADLER_MODULUS == 0:
            return size
    except ValueError:
        pass
    raise ValueError("a tar header is corrupt")


def _short_name(header: bytes) -> bytes:
    name = header[:NAME_FIELD].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _pax_path(records: bytes) -> bytes:
    """Each record is `LENGTH KEY=VALUE` and a newline."""
    while records:
        digits, _, rest = records.partition(b" ")
        length = max(int(digits), 1)
        if rest.startswith(b"path="):
            return records[len(digits) + len(b" path=") : length - 1]
        records = records[length:]
    return b""


def find_samples(file: BinaryIO, size: int) -> list[tuple[int, int]]:
    """Where each sample of a plain tar starts and ends. Raises tarfile.TarError."""
    spans: list[tuple[int, int]] = []
    last_key = None
    with tarfile.open(fileobj=file, mode="r:" if file.seekable() else "r|") as tar:
        for member in tar:
            key, suffix = split_name(member.name)
            if member.isfile() and suffix:
                start = spans.pop()[0] if key == last_key else member.offset
                spans.append((start, member.offset_data + member.size))
                last_key = key
        # tarfile takes a bad header, or the end of a cut file, for the end of the archive.
        stop = tar.offset
        if stop + BLOCK > size or tar.fileobj.read(2 * BLOCK).strip(b"\0"):
            raise tarfile.ReadError(f"it breaks off at byte {stop:,}")
    return spans
