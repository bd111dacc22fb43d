import asyncio
import hashlib

import pytest

from flowdc.format.outcomes import Rejected
from flowdc.settings.images import ImageOptions
from flowdc.worker.http.body import Spool
from flowdc.worker.http.content import identify
from flowdc.worker.shard.readable import readable
from flowdc.worker.shard.texts import in_utf8
from flowdc.worker.shard.writer import Item
from tests.support.datasets import image_bytes

FRENCH = "Le café “Été” est fermé.\n"
RUSSIAN = "Вчера вечером мы долго гуляли по городу и говорили о книгах.\n" * 3
JAPANESE = "きのうの夜は、町を歩きながら本の話をしました。\n" * 3
PAGE = '<html><meta charset="macintosh">Café'


def item_of(body, charset=None, content_type="text/plain"):
    return Item(body, content_type, hashlib.sha256(body[:]).hexdigest(), charset=charset)


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        (FRENCH, "cp1252", "iso-8859-1"),
        (FRENCH, "cp1252", None),
        (FRENCH, "cp1252", "utf-8"),
        (FRENCH, "utf-16", "iso-8859-1"),
        (FRENCH, "utf-32", None),
        ("plain", "utf-16-be", "utf-16be"),
        (RUSSIAN, "koi8-r", "koi8-r"),
        (RUSSIAN, "cp1251", None),
        (JAPANESE, "shift_jis", "x-sjis"),
        (JAPANESE, "shift_jis", None),
        (JAPANESE, "iso-2022-jp", "iso-2022-jp"),
        (PAGE, "mac-roman", None),
    ],
    ids=range(12),
)
def test_a_text_is_stored_as_utf_8(text, encoding, declared, tmp_path):
    sent = item_of(text.encode(encoding), declared)
    assert identify(sent.body, "text", "/", charset=declared).startswith("text/")
    stored = in_utf8(sent, tmp_path)
    assert (stored.body, stored.charset) == (text.encode(), "utf-8")
    assert stored.sha256 == hashlib.sha256(stored.body).hexdigest()
    assert stored.ledger_fields == {"original_sha256": sent.sha256}


@pytest.mark.parametrize("declared", [None, "iso-8859-1", "utf-16"])
def test_utf_8_stays_as_it_is_whatever_is_declared(declared, tmp_path):
    item = item_of(FRENCH.encode(), declared)
    assert in_utf8(item, tmp_path) is item


def test_a_stray_byte_in_a_large_text_garbles_nothing_else(tmp_path):
    spool, half = Spool(tmp_path), RUSSIAN * 4000
    spool.append(half.encode() + b"\xff" + half.encode())
    assert in_utf8(item_of(spool), tmp_path).body[:].decode() == f"{half}\ufffd{half}"


def stored_picture(body):
    item = item_of(body, content_type=identify(body, "image", "/"))
    return asyncio.run(readable(item, "image", ImageOptions(), None, None)).body


@pytest.mark.parametrize("name", ["jpeg", "png", "avif", "tiff", "bmp", "jpeg2000", "ppm", "ico"])
def test_a_picture_that_pillow_reads_is_untouched(name):
    assert stored_picture(body := image_bytes(size=(16, 16), format=name)) is body


JPEG = image_bytes()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"\xff\x0a" + bytes(range(200)), "wrong_kind"),
        (JPEG.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "wrong_kind"),
        (image_bytes(format="ppm")[:-9], "wrong_kind"),
        (
            JPEG.replace(JPEG[JPEG.index(b"\xff\xc0") :][:9], b"\xff\xc0\0\x11\x08PPPP"),
            "too_many_pixels",
        ),
    ],
    ids=["jpeg xl", "12 bits", "cut", "huge"],
)
def test_a_picture_that_would_stop_a_reader_is_refused(body, reason):
    with pytest.raises(Rejected, match=reason):
        stored_picture(body)
