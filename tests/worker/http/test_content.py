import bz2
import contextlib
import gzip
import io
import lzma
import random
import struct
import tarfile
import wave
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowdc.format.outcomes import Rejected
from flowdc.worker.http.body import Spool
from flowdc.worker.http.content import has_end, identify, is_whole
from tests.support.datasets import image_bytes

NOISE = random.Random(0).randbytes(6000)


@pytest.mark.parametrize("name", ["jpeg", "png", "gif", "webp", "bmp"])
def test_every_cut_of_an_image_is_noticed(name):
    body = image_bytes(format=name)
    content_type = identify(body, "image", "/")
    assert content_type == f"image/{name}"
    assert is_whole(body, content_type)
    assert is_whole(body + b"trailing words", content_type)
    assert not any(is_whole(body[:cut], content_type) for cut in range(20, len(body)))


def test_a_thumbnails_end_is_not_the_photos(tmp_path):
    thumbnail = image_bytes()
    exif = b"\xff\xe1" + (len(thumbnail) + 2).to_bytes(2) + thumbnail
    longer_exif = b"\xff\xe1" + (len(thumbnail) + 50).to_bytes(2) + thumbnail
    assert not is_whole(thumbnail[:2] + longer_exif, "image/jpeg")
    assert not is_whole(b"\xff\xd8\xff\xe1\0\4\xff\xd9", "image/jpeg")
    spool = Spool(tmp_path)
    spool.append(thumbnail[:2] + exif + thumbnail[2:-2])
    assert not is_whole(spool, "image/jpeg")
    spool.append(b"\xff\xd9" + bytes(3_000_000))
    assert is_whole(spool, "image/jpeg")
    spool.close()


def test_a_pdf_needs_its_last_end():
    first_page = b"%PDF-1.7\n1 0 obj\n<<>>\nendobj\n%%EOF\n"
    whole = first_page + b"2 0 obj\n<<>>\nendobj\nstartxref\n9\n%%EOF\r\n"
    assert identify(whole, "pdf", "/") == identify(b"\n" + whole, "any", "/") == "application/pdf"
    assert is_whole(whole + bytes(4000) + b"<html>", "application/pdf")
    assert not is_whole(whole[:-8], "application/pdf")
    assert not is_whole(first_page[:-8], "application/pdf")


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def box(name, content=NOISE):
    return (8 + len(content)).to_bytes(4) + name + content


def wav(file):
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(NOISE)


def zipped(content):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("a", content)
            archive.writestr("b", NOISE)

    return written(write)


def tarred():
    member = tarfile.TarInfo("a")
    member.size = len(NOISE)
    return member.tobuf() + NOISE + bytes(-len(NOISE) % 512 + 1024)


def ogg_page(flags):
    return b"OggS\0" + bytes([flags]) + bytes(20) + b"\x0a" + b"\xfe" * 10 + NOISE[:2540]


FTYP, WAV = box(b"ftyp", b"isom\0\0\0\0"), written(wav)
EBML = b"\x1a\x45\xdf\xa3\x84webm\x18\x53\x80\x67"
CLUSTER = b"\x1f\x43\xb6\x75" + (0x4000 + len(NOISE)).to_bytes(2) + NOISE
SPHERE = b"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i 3000\nsample_n_bytes -i 2\n"
TENSORS = b'{"a":{"dtype":"U8","shape":[6000],"data_offsets":[0,6000]}}'
FILES = {
    "mp4": FTYP + box(b"mdat") + box(b"moov"),
    "mp4, index first": FTYP + box(b"moov") + box(b"mdat"),
    "mp4, 64 bits": FTYP + box(b"moov") + b"\0\0\0\1mdat" + (6016).to_bytes(8) + NOISE,
    "mp4, fragments": FTYP + box(b"moov", box(b"mvex", b"")) + box(b"moof") + box(b"mdat"),
    "webm": EBML + (0x4000 + len(CLUSTER)).to_bytes(2) + CLUSTER,
    "webm, live": EBML + b"\xff" + CLUSTER,
    "avi": b"RIFF" + struct.pack("<I", 6004) + b"AVI " + NOISE,
    "wav": WAV,
    "aiff": b"FORM" + (6012).to_bytes(4) + b"AIFFSSND" + (6000).to_bytes(4) + NOISE,
    "sphere": SPHERE.ljust(1024) + NOISE,
    "ogg": ogg_page(2) + ogg_page(4),
    "mp3": b"\xff\xfb" + bytes(34) + b"Xing\0\0\0\3" + bytes(4) + (6052).to_bytes(4) + NOISE,
    "avif": image_bytes(format="avif"),
    "tiff": image_bytes(format="tiff"),
    "jpeg 2000": image_bytes(format="jpeg2000"),
    "zip": zipped(NOISE),
    "zip in a zip": zipped(zipped(b"")),
    "tar": tarred(),
    "gzip": gzip.compress(NOISE, mtime=0),
    "bzip2": bz2.compress(NOISE),
    "xz": lzma.compress(NOISE),
    "zstd": pa.compress(NOISE, "zstd", asbytes=True),
    "npy": written(lambda file: np.save(file, np.arange(900))),
    "parquet": written(lambda file: pq.write_table(pa.table({"a": range(900)}), file)),
    "safetensors": struct.pack("<Q", len(TENSORS)) + TENSORS + NOISE,
}


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_told_from_a_whole_one(name, tmp_path):
    body = FILES[name]
    content_type = identify(body, "any", "/")
    with contextlib.closing(Spool(tmp_path)) as spool:
        spool.append(body)
        assert is_whole(spool, content_type)
    assert is_whole(body + bytes(2000), content_type)
    assert is_whole(body + b"<p>Served by our hosting company</p>", content_type)
    cuts = [len(body) * tenths // 10 + 11 for tenths in range(2, 9)]
    assert not [cut for cut in cuts if is_whole(body[:cut], content_type)]


def test_a_film_needs_both_its_index_and_its_data():
    for part in (b"", box(b"mdat"), box(b"moov")):
        assert not is_whole(FTYP + part, "video/mp4")


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF, len(WAV)])
def test_a_wav_that_was_written_as_a_stream_is_whole(size):
    stated = struct.pack("<I", size)
    assert is_whole(WAV[:4] + stated + WAV[8:40] + stated + WAV[44:], "audio/wav")


def test_a_gzip_file_may_have_several_members():
    body = FILES["gzip"] * 2 + gzip.compress(b"last")
    assert is_whole(body, "application/gzip")
    assert not is_whole(body[:9000], "application/gzip")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"HEADER sample_rate 8000".ljust(2048) + NOISE, "audio"),
        (b"YUV4MPEG2 W64 H64 F25:1\nFRAME\n" + b"\x80" * 6144, "video"),
        (b"\xff\xfe" + NOISE, "audio"),
    ],
    ids=["header", "grey frames", "no byte order mark"],
)
def test_media_may_begin_like_text(body, kind):
    assert identify(body, kind, "/") == "application/octet-stream"
    with pytest.raises(Rejected, match="not " + kind):
        identify(b"#EXTM3U\n" + b"part.ts\n" * 900, kind, "/")


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:55\nsize 5\n"


@pytest.mark.parametrize(
    ("body", "kind", "first", "final", "is_item"),
    [
        (b"<html>Sign in", "any", "/a.zip", "/login?next=a", False),
        (b"<html>Sign in", "text", "/a.csv", "/login", False),
        (b"<html>A paper", "text", "/10.1371/journal.pone", "/article", True),
        (b'{"error": 1}', "any", "/a.NPY?v=1", "/a.NPY?v=1", False),
        (b"Not allowed", "any", "/get?id=1", "/b/a.parquet", False),
        (b"<div>" * 20_000, "any", "/a.zip", "/a.zip", False),
        (POINTER, "text", "/a.csv", "/a.csv", False),
        (b'{"error": 1}', "any", "/a.json", "/a.json", True),
        (b"ply\nformat ascii", "any", "/a.ply", "/a.ply", True),
        (b"Bom dia.\n" * 9000, "any", "/corpus.pt", "/corpus.pt", True),
    ],
    ids=range(10),
)
def test_words_do_not_pass_for_a_file(body, kind, first, final, is_item):
    with contextlib.nullcontext() if is_item else pytest.raises(Rejected, match="error_page"):
        assert identify(body, kind, final, first).startswith("text/")


def test_a_tiff_whose_entries_all_share_one_long_list_is_not_followed_to_its_end():
    entries = 3000
    entry = struct.pack("<HHII", 273, 3, 6 * entries, 8)  # the whole directory, as strips' offsets
    body = b"II*\0" + struct.pack("<IH", 8, entries) + entry * entries + bytes(4)
    assert has_end(body, "image/tiff") is None
