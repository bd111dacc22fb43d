import pytest

from flowdc.worker.body import Spool
from flowdc.worker.content import identify, is_whole
from tests.support.datasets import image_bytes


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
    spool = Spool(tmp_path)
    spool.append(thumbnail[:2] + exif + thumbnail[2:-2])
    assert not is_whole(spool, "image/jpeg")
    spool.append(b"\xff\xd9" + bytes(3_000_000))
    assert is_whole(spool, "image/jpeg")
    spool.close()
