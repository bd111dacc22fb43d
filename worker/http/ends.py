"""Whether a file has its end, by what its own format says.

Each check reads only headers and the tail, and lets bytes follow the end. It gives None where the
file does not tell, as when it was written as a stream.
"""

import math
import re
import struct
import tarfile
import zlib

from numpy.lib import format as npy_format

from flowdc.worker.http.body import Body, as_file, chunks_of

_TAIL = 1 << 20  # bytes in which an end is sought, as tags or a host's page may follow it
_MAX_STEPS = 1_000_000  # of a walk through a file's parts
_SHORT_TAIL = 65_536  # for a mark so short that it could turn up by chance
_PDF_OBJECT = re.compile(rb"\d\s+obj\b")
_MP3_SIZE = re.compile(rb"(?s)\xff.{12,37}(?:Xing|Info)\0\0\0[\3\7\13\17].{4}(.{4})")
# The header, the segment, padding, and the segment's index, facts, tracks, tags and clusters.
_MATROSKA_ELEMENT = re.compile(
    rb"(?:\x1aE\xdf\xa3|(?P<segment>\x18S\x80g)|\xec|\x11M\x9bt|\x15I\xa9f|\x16T\xaek|\x12T\xc3g"
    rb"|\x1fC\xb6u)(?=[^\0])"
)
_INDEX_BOXES = {b"moov", b"moof", b"meta", b"jp2h"}
_DATA_BOXES = {b"mdat", b"jp2c"}
_TIFF_TYPE_SIZES = dict(enumerate([1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8], start=1))
_TIFF_PARTS = {273: 279, 324: 325}  # the tags of the strips' and tiles' offsets, and of their sizes
_FIRST_PRIVATE_TAG = 32_768


def jpeg(body: Body) -> bool:
    # Cameras append data after the end marker, and thumbnails before the scan have their own.
    start = jpeg_segment(body, (0xDA, 0xD9))
    if start == len(body) or (start > len(body) and body.find(b"\xff\xd8\xff", 3) >= 0):
        return False  # it ends with its metadata, or within that after a thumbnail
    return body[-2:] == b"\xff\xd9" or body.find(b"\xff\xd9", start) >= 0


def jpeg_segment(body: Body, markers: tuple[int, ...]) -> int:
    """Where the first segment with one of `markers` begins, or else where the segments end."""
    offset = 2
    while len(segment := body[offset : offset + 4]) == 4:
        prefix, marker, high, low = segment
        if prefix != 0xFF or marker in markers:
            break
        offset += 1 if marker == 0xFF else 2 + 256 * high + low
    return offset


def png(body: Body) -> bool:
    return body[-8:-4] == b"IEND" or body.find(b"IEND\xae\x42\x60\x82", 0) >= 0


def gif(body: Body) -> bool:
    def palette_size(flags: bytes) -> int:
        return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0

    if body[-1024:].rstrip(b"\0\r\n ").endswith(b";"):
        return True
    offset = 13 + palette_size(body[10:11])
    while (block := body[offset : offset + 1]) in (b"!", b","):
        offset += 2 if block == b"!" else 11 + palette_size(body[offset + 9 : offset + 10])
        while length := int.from_bytes(body[offset : offset + 1]):
            offset += 1 + length
        offset += 1
    return block == b";"


def bmp(body: Body) -> bool:
    return len(body) >= _little(body, 2, 4)


def tiff(body: Body) -> bool | None:
    """Every page's directory, its values, and the strips or tiles that it lists lie in the file."""
    order = "<" if body[:2] == b"II" else ">"
    is_big = b"+" in body[2:4]
    count_field = struct.Struct(order + ("Q" if is_big else "H"))
    pointer = struct.Struct(order + ("Q" if is_big else "I"))
    entry = struct.Struct(order + ("HHQ8s" if is_big else "HHI4s"))
    seen, link, steps = {0}, pointer.size, 0
    try:
        while (page := pointer.unpack(body[link : link + pointer.size])[0]) not in seen:
            seen.add(page)
            first = page + count_field.size
            link = first + entry.size * min(count_field.unpack(body[page:first])[0], 0xFFFF)
            lists = {}
            for tag, kind, count, value in entry.iter_unpack(body[first:link]):
                width = _TIFF_TYPE_SIZES.get(kind, 0)
                size, (at,) = count * width, pointer.unpack(value)
                if size > pointer.size and at + size > len(body) and tag < _FIRST_PRIVATE_TAG:
                    return False
                lists_parts = width > 1 and (tag in _TIFF_PARTS or tag in _TIFF_PARTS.values())
                # Entries may share their values, so the file's size is no bound on this work.
                if (steps := steps + 1 + count * lists_parts) > _MAX_STEPS:
                    return None
                if lists_parts:
                    data = value if size <= pointer.size else body[at : at + size]
                    lists[tag] = struct.unpack_from(f"{order}{count}{'HIQ'[width // 4]}", data)
            for starts, sizes in _TIFF_PARTS.items():
                parts = zip(lists.get(starts, ()), lists.get(sizes, ()), strict=False)
                if max(map(sum, parts), default=0) > len(body):
                    return False
    except struct.error:
        return False
    return True


def boxes(body: Body) -> bool | None:
    """MP4 and its family: QuickTime, M4A, AVIF, HEIC and JPEG 2000."""
    offset, name, names = 0, b"", set[bytes]()
    for _ in range(_MAX_STEPS):
        if len(header := body[offset : offset + 16]) < 8:
            break
        size, name = int.from_bytes(header[:4]), header[4:8]
        if size == 1:
            size = int.from_bytes(header[8:].ljust(8, b"\xff"))
        if size < 8:  # 0 stands for "up to the end of the file"
            return b"\xff\xd9" in body[-_SHORT_TAIL:] if name == b"jp2c" else None
        if offset + size > len(body):
            if name in _INDEX_BOXES | _DATA_BOXES:
                return False
            if not name.isalpha():  # no box, but other bytes after the last
                return None
            break
        names.add(name)
        offset += size
    if name == b"moof" or not names & _INDEX_BOXES:
        return False
    if b"moof" in names or (b"moov" in names and b"mvex" in body[:65_536]):
        return None  # a film in fragments may end after any of them
    return bool(names & _DATA_BOXES) or (b"moov" not in names and b"jp2h" not in names)


def jpeg_2000(body: Body) -> bool | None:
    return b"\xff\xd9" in body[-_SHORT_TAIL:] if body[:1] == b"\xff" else boxes(body)


def riff(body: Body) -> bool | None:
    """WebP and AVI. An AVI of over a gigabyte goes on in further chunks."""
    offset = 0
    while body[offset : offset + 4] == b"RIFF":
        if _is_unknown(size := _little(body, offset + 4, 4)):
            return None
        if offset + 8 + size > len(body):
            return False
        offset += 8 + size + size % 2
    return True


def sound_chunks(body: Body) -> bool | None:
    """WAV and AIFF. Only the samples' own size counts, as writers often get the file's wrong."""
    form, offset = body[:4], 12
    if form == b"RF64":
        return len(body) >= size + 8 if 0 < (size := _little(body, 20, 8)) < 2**62 else None
    order = "<I" if form == b"RIFF" else ">I"
    for _ in range(_MAX_STEPS):
        if len(header := body[offset : offset + 8]) < 8:
            break
        (size,) = struct.unpack(order, header[4:])
        if header[:4] in (b"data", b"SSND"):
            if _is_unknown(size):
                return None
            return offset + 8 + size <= len(body) or size in (len(body), len(body) - 8)
        offset += 8 + size + size % 2
    return None if len(body) >= 8 + struct.unpack(order, body[4:8])[0] else False


def _is_unknown(size: int) -> bool:
    """A writer that cannot seek back leaves 0 for a size, or nearly 2 or 4 GiB."""
    return not size or 0x7EFF0000 <= size <= 0x80010000 or size >= 0xFFFF0000


def wave64(body: Body) -> bool | None:
    return None if (size := _little(body, 16, 8)) >= 2**62 else len(body) >= size


def au(body: Body) -> bool | None:
    size = int.from_bytes(body[8:12])
    return None if _is_unknown(size) else len(body) >= int.from_bytes(body[4:8]) + size


def caf(body: Body) -> bool | None:
    offset = 8
    for _ in range(_MAX_STEPS):
        if len(header := body[offset : offset + 12]) < 12:
            break
        if (size := int.from_bytes(header[4:], signed=True)) < 0:
            return None
        offset += 12 + size
        if header[:4] == b"data":
            return offset <= len(body)
    return False


def sphere(body: Body) -> bool | None:
    header = body[:1024]
    fields = dict(
        re.findall(rb"(sample_count|sample_n_bytes|channel_count) -\w+ (\d{1,18})", header)
    )
    if len(fields) < 3 or b"embedded" in header:  # compressed
        return None
    samples, width, channels = map(int, fields.values())
    return len(body) >= 1024 + samples * width * channels


def flac(body: Body) -> bool | None:
    """The header tells how many frames there are, and each frame begins with its number."""
    block, samples = int.from_bytes(body[8:10]), int.from_bytes(body[21:26]) % 2**36
    if not (block and samples and body[8:10] == body[10:12]) or samples > 0x10FFFF * block:
        return None
    number = chr((samples - 1) // block).encode(errors="surrogatepass")
    last_frame = rb"\xff\xf8[\x10-\xff][\0-\xae]" + re.escape(number)
    return None if re.search(last_frame, body[-_TAIL:]) else False


def ogg(body: Body) -> bool | None:
    tail = body[-_TAIL:]
    page = tail[tail.rfind(b"OggS\0") :]
    if not page.startswith(b"OggS"):
        return None
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        return False
    return bool(page[5] & 4) or None  # a recorded broadcast has no page that is marked as the last


def mp3(body: Body) -> bool | None:
    """Most encoders put the size of all frames into a first, silent one."""
    start = 0
    if body[:3] == b"ID3":
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(body[6:10][::-1]))
    if not (found := _MP3_SIZE.match(body[start : start + 64])):
        return None
    size = int.from_bytes(found[1])
    if len(body) >= start + size:
        return True
    return None if len(body) - size in range(257) else False  # some count the tags too


def matroska(body: Body) -> bool | None:
    """A live recording's segment has no size, so it is judged by the elements in it."""
    offset, is_live = 0, False
    for _ in range(_MAX_STEPS):
        if not (name := _MATROSKA_ELEMENT.match(header := body[offset : offset + 12])):
            break
        width = 9 - header[name.end()].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(header[name.end() :][:width]) & unknown
        is_live |= size == unknown
        offset += name.end() + width + (0 if size == unknown else size)
        if offset > len(body):
            return False
        if size and name["segment"] and not is_live:
            return True
    return None


def asf(body: Body) -> bool | None:
    """Windows Media. The data follow the header, and each states its size."""
    start = _little(body, 16, 8)
    return None if len(body) >= start + max(24, _little(body, start + 16, 8)) else False


def flv(body: Body) -> bool | None:
    offset = int.from_bytes(body[5:9]) + 4
    for _ in range(_MAX_STEPS):
        if body[offset : offset + 1] not in (b"\x08", b"\x09", b"\x12"):
            break
        offset += 11 + int.from_bytes(body[offset + 1 : offset + 4]) + 4
    return None if offset - 4 <= len(body) else False


def pdf(body: Body) -> bool:
    # A PDF may have several ends, for its first page and each revision. None follows the last.
    _, end, after = body[-_SHORT_TAIL:].rpartition(b"%%EOF")
    return bool(end) and not _PDF_OBJECT.search(after)


def zip_archive(body: Body) -> bool:
    """`zipfile.is_zipfile` would take the end of an archive within it for its own."""
    tail = body[-_TAIL:]
    at = len(tail)
    while (at := tail.rfind(b"PK\5\6", 0, at)) >= 0:
        if len(tail) >= at + 22:
            directory_ends = _little(tail, at + 12, 4) + _little(tail, at + 16, 4)
            if tail[at - 20 : at - 16] == b"PK\6\7":  # ZIP64's records stand in between
                directory_ends = _little(tail, at - 12, 8) + 56 + 20
            # Old writers let their offsets wrap around at 4 GiB.
            if (len(body) - len(tail) + at - directory_ends) % 2**32 == 0:
                return True
    return False


def tar(body: Body) -> bool | None:
    if not len(body) % 512 and body[-1024:] == bytes(1024):
        return True
    try:
        with as_file(body) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            while archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
            # Some writers leave out the empty blocks at the end.
            return None if len(body) - archive.offset not in range(1, 512) else False
    except tarfile.TarError:
        return False


def gzip(body: Body) -> bool | None:
    """A gzip file ends with its inflated size. It is inflated only if that size is implausible."""
    if (_little(body, len(body) - 4, 4) - len(body) * 9 // 10) % 2**32 < 10 * len(body):
        return None
    stream, budget = zlib.decompressobj(31), 32 * len(body)
    try:
        for data in chunks_of(body):
            while data:
                if stream.eof:
                    if not data.startswith(b"\x1f\x8b"[: len(data)]):
                        return True
                    stream = zlib.decompressobj(31)
                if (budget := budget - len(stream.decompress(data, _TAIL))) < 0:
                    return None
                data = stream.unused_data if stream.eof else stream.unconsumed_tail
        stream.flush()
    except zlib.error:
        return False
    return stream.eof


def bzip2(body: Body) -> bool:
    """Its end-of-stream mark is not aligned to bytes, so all eight shifts are looked for."""
    tail = body[-_SHORT_TAIL:]
    return any((0x177245385090 << shift).to_bytes(7)[1:6] in tail for shift in range(8))


def xz(body: Body) -> bool:
    return b"\0" + body[6:8] + b"YZ" in body[-_SHORT_TAIL:]


def zstd(body: Body) -> bool | None:
    offset, flags = 0, None  # None between frames
    for _ in range(_MAX_STEPS):
        if flags is None:
            if body[offset : offset + 4] != b"\x28\xb5\x2f\xfd":
                return offset <= len(body)
            flags = _little(body, offset + 4, 1)
            is_single = flags >> 5 & 1
            offset += 6 - is_single + (0, 1, 2, 4)[flags & 3] + (is_single, 2, 4, 8)[flags >> 6]
        if offset + 3 > len(body):
            return False
        block = _little(body, offset, 3)
        offset += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)
        if block & 1:  # the frame's last, which a checksum may follow
            offset, flags = offset + (flags & 4), None
    return None


def seven_zip(body: Body) -> bool:
    return len(body) >= 32 + _little(body, 12, 8) + _little(body, 20, 8)


def npy(body: Body) -> bool | None:
    readers = {1: npy_format.read_array_header_1_0, 2: npy_format.read_array_header_2_0}
    try:
        with as_file(body) as file:
            shape, _, dtype = readers[npy_format.read_magic(file)[0]](file)
            size = dtype.itemsize * math.prod(shape)
            return None if dtype.hasobject else len(body) >= file.tell() + size
    except Exception:  # numpy evaluates the header, and fails in many ways
        return None if b"\n" in body[10:_TAIL] else False


def safetensors(body: Body) -> bool:
    start = 8 + _little(body, 0, 8)
    header = body[8 : min(start, 16 * _TAIL)]
    ends = re.findall(rb'"data_offsets"\s*:\s*\[\s*\d+\s*,\s*(\d{1,19})', header)
    return len(body) >= start + max(map(int, ends), default=0)


def hdf5(body: Body) -> bool:
    version = _little(body, 8, 1)
    width = _little(body, 13 if version < 2 else 9, 1)
    return len(body) >= _little(body, (24 + 4 * version if version < 2 else 12) + 2 * width, width)


def repeats_signature(body: Body) -> bool:
    """Parquet and Arrow files end with the signature that they begin with."""
    return body[:4] in body[max(8, len(body) - _SHORT_TAIL) :]


def _little(body: Body, offset: int, size: int) -> int:
    return int.from_bytes(body[offset : offset + size], "little")
