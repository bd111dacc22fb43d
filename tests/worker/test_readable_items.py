"""Items that a download converts, through the rest of a dataset's life."""

import hashlib
import io

import pillow_heif
import pytest
import webdataset
from PIL import Image

import flowdc
from tests.support.origin import Origin, photo, reply
from tests.support.runs import download

pytestmark = pytest.mark.slow


def heic():
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), "teal")).save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("suffix", "plain", "odd", "begins"),
    [("jpg", photo(0), heic(), b"\xff\xd8"), ("txt", b"tea", b"caf\xe9", "café".encode())],
    ids=["heic", "latin-1"],
)
def test_a_converted_item_is_verified_reused_and_removed(tmp_path, suffix, plain, odd, begins):
    first, second, digest = tmp_path / "first", tmp_path / "second", hashlib.sha256(odd).hexdigest()
    answers = {f"/plain.{suffix}": [reply(200, plain)], f"/odd.{suffix}": [reply(200, odd)]}
    with Origin(answers) as host:
        urls = [host.url + target for target in answers]
        download(urls, first, {"hash": [None, digest]}, hash_col="hash")
        ledger = download(urls, second, {"hash": [None, digest]}, hash_col="hash", reuse=[first])
        assert host.seen[f"/odd.{suffix}"] == 1
    assert list(ledger.original_sha256.fillna("")) == ["", digest]
    assert flowdc.verify(first).ok and flowdc.verify(second).ok
    samples = webdataset.WebDataset([*map(str, second.glob("*.tar"))], shardshuffle=False)
    stored = {int(sample["__key__"]): sample[suffix] for sample in samples}
    assert stored[0] == plain and stored[1].startswith(begins)
    flowdc.remove(second, sha256=[digest])
    assert flowdc.verify(second).samples == 1
