"""Rows that are paths or file:// URLs, and `flowdc manifest files`."""

import hashlib
import os
import shutil

import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings import SourceOptions
from flowdc.settings.sources import AllowedSources
from flowdc.worker.sources.files import Files
from tests.support.datasets import tar_members
from tests.support.origin import photo
from tests.support.runs import (
    LOCAL_WORKERS,
    Site,
    assert_all_photos,
    download,
    run_flowdc,
    write_manifest,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def photos(tmp_path):
    """Beside a picture that no manifest may read."""
    for number in range(6):
        (path := tmp_path / "photos" / ["cat", "owl"][number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        (path / f"{number}.jpg").write_bytes(photo(number))
    (tmp_path / "photos-private").mkdir()
    (tmp_path / "photos-private/secret.jpg").write_bytes(photo("secret"))
    return tmp_path / "photos"


def test_a_folder_becomes_a_dataset_with_relative_paths(photos, tmp_path, capsys):
    odd = ["a b#c?d%20.jpg", "no suffix", "ends in a space.jpg ", os.fsdecode(b"caf\xe9.jpg")]
    for name in [*odd, ".DS_Store"]:
        (photos / "cat" / name).write_bytes(photo(os.fsencode(name)))
    run_flowdc("manifest", "files", photos, "-o", manifest := tmp_path / "photos.parquet")
    assert f"--allow-source {photos}" in capsys.readouterr().out
    run_flowdc("download", manifest, "-o", out := tmp_path / "out", "--allow-source", photos)
    ledger = flowdc.read_ledger(out)
    assert set(ledger.reason) == {"ok"}
    assert ledger.label.value_counts().to_dict() == {"cat": 7, "owl": 3}
    stored = {body for name, body in tar_members(out).items() if name.endswith(".jpg")}
    assert stored == {photo(name) for name in [*range(6), *map(os.fsencode, odd)]}
    assert "./photos/owl/1.jpg" in set(ledger.url) and flowdc.verify(out).ok
    assert f'{photos}"' not in (out / "dataset.json").read_text()


def test_nothing_outside_the_allowed_folder_is_read(photos, tmp_path):
    secret = tmp_path / "photos-private/secret.jpg"
    (photos / "link.jpg").symlink_to(secret)
    (photos / "door").symlink_to(secret.parent)
    (photos / "inner.jpg").symlink_to("cat/0.jpg")
    os.mkfifo(photos / "pipe.jpg")
    expected = {
        str(secret): "source_not_allowed",
        f"file://{secret}": "source_not_allowed",
        f"{photos}/../photos-private/secret.jpg": "source_not_allowed",
        f"file://{photos}/%2e%2e/photos-private/secret.jpg": "source_not_allowed",
        f"{photos}/link.jpg": "source_not_allowed",
        f"{photos}/door/secret.jpg": "source_not_allowed",
        f"{photos}/door/none.jpg": "source_not_allowed",
        "s3://bucket/secret.jpg": "source_not_allowed",
        f"{photos}/pipe.jpg": "unreadable_file",
        f"{photos}/cat/": "unreadable_file",
        f"{photos}/none.jpg": "not_found",
        f"{photos}/inner.jpg": "ok",
        f"{photos}/cat/../owl/1.jpg": "ok",
    }
    ledger = download(list(expected), out := tmp_path / "out", allow_source=[str(photos)])
    assert list(ledger.reason) == list(expected.values())
    assert "--allow-source" in ledger.error_message[0]
    assert photo("secret") not in tar_members(out).values()


def test_a_folder_that_becomes_a_link_after_its_check_leads_nowhere(photos, tmp_path):
    files = Files(AllowedSources(SourceOptions(allow_source=[str(photos)])))
    os.close(files.open(f"{photos}/cat/0.jpg")[0])
    shutil.rmtree(photos / "cat")
    (photos / "cat").symlink_to(tmp_path / "photos-private")
    with pytest.raises(Rejected) as refusal:
        files.open(f"{photos}/cat/secret.jpg")
    assert refusal.value.reason is Reason.SOURCE_NOT_ALLOWED


def test_a_host_cannot_redirect_to_a_file(photos, origin, tmp_path):
    origin.answers["/a.jpg"] = [b"HTTP/1.1 302 X\r\nContent-Length: 0\r\nLocation: file://"]
    origin.answers["/a.jpg"][0] += f"{photos}/cat/0.jpg\r\n\r\n".encode()
    ledger = download([f"{origin.url}/a.jpg"], tmp_path / "out", allow_source=[str(photos)])
    assert list(ledger.reason) == ["bad_redirect"]


def test_refused_rows_are_read_once_their_folder_is_allowed(photos, origin, tmp_path):
    out, paths = tmp_path / "out", ["photos/cat/0.jpg", "photos/owl/1.jpg"]
    with pytest.raises(flowdc.InputError, match="--allow-source FOLDER"):
        flowdc.download(write_manifest(tmp_path, paths), tmp_path / "refused")
    manifest = write_manifest(tmp_path, [*paths, f"{origin.url}/photo/2.jpg"])
    run_flowdc("download", manifest, "-o", out, "--allow-private")
    assert list(flowdc.read_ledger(out).reason) == ["source_not_allowed"] * 2 + ["ok"]
    run_flowdc("resume", out, "--allow-source", photos)
    assert_all_photos(out, 3)


def test_a_file_is_checked_as_a_download_is(photos, tmp_path):
    (photos / "cut.jpg").write_bytes(photo("cut")[:-200])
    (photos / "page.jpg").write_bytes(b"<!doctype html><p>Sign in")
    (photos / "large.jpg").write_bytes(large := photo("large", 5_000_000))
    (photos / "twin.jpg").write_bytes(photo(0))
    names = ["cut.jpg", "page.jpg", "large.jpg", "twin.jpg", "cat/0.jpg", "owl/1.jpg"]
    digests = [None, None, hashlib.md5(large).hexdigest(), None, None, "0" * 32]
    options = {"allow_source": [str(photos)], "path_base": str(photos), "hash_col": "md5"}
    ledger = download(names, tmp_path / "out", {"md5": digests}, **options)
    assert list(ledger.reason) == ["truncated", "error_page", "ok", "ok", "ok", "hash_mismatch"]


def test_new_files_come_with_an_update_and_removed_ones_stay_out(photos, tmp_path):
    manifest, out = tmp_path / "photos.parquet", tmp_path / "out"
    flags = ["-o", out, "--allow-source", photos, "--image-size", 16]
    run_flowdc("manifest", "files", photos, "-o", manifest)
    run_flowdc("download", manifest, *flags)
    flowdc.remove(out, where="url = './photos/cat/2.jpg'", quiet=True)
    (photos / "cat/00.jpg").write_bytes(photo("new"))
    run_flowdc("manifest", "files", photos, "-o", manifest)
    run_flowdc("download", manifest, *flags, "--update")
    assert len(pq.read_table(manifest)) == 7 and flowdc.verify(out).ok
    assert flowdc.read_ledger(out).reason.value_counts().to_dict() == {"ok": 6, "taken_down": 1}


def test_taskvine_workers_read_paths_beside_urls(photos, origin, tmp_path):
    urls = ["photos/cat/0.jpg", f"file://{photos}/owl/1.jpg", f"{origin.url}/photo/2.jpg"]
    with Site(tmp_path, urls) as site:
        site.finish(LOCAL_WORKERS, "--allow-source", photos)
    assert_all_photos(site.out, 3)
