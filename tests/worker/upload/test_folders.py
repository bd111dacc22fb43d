"""Every kind of remote folder keeps the same promises."""

import pytest

from flowdc.errors import StorageError
from tests.support.programs import need_program
from tests.support.storage import destination, rclone_remote, ssh_account, stand_in

REAL = ["s3", "rclone-s3", "rclone-disk", "scp", "scp-home"]
PLAYED = ["gcloud", "gsutil", "gocmd", "gocmd-table"]


@pytest.fixture(params=REAL + PLAYED)
def base_url(request, tmp_path, monkeypatch):
    match request.param:
        case "s3":
            return request.getfixturevalue("bucket")
        case "rclone-s3":
            minio, bucket = map(request.getfixturevalue, ("minio", "bucket"))
            return rclone_remote(minio, bucket, monkeypatch)
        case "rclone-disk":
            need_program("rclone")
            return f"rclone:{tmp_path}/a b; $(c)"
        case "scp":
            return f"{ssh_account(tmp_path, monkeypatch)}{tmp_path}"
        case "scp-home":
            return f"{ssh_account(tmp_path, monkeypatch)}/~"
        case "gocmd-table":
            return stand_in("gocmd", tmp_path, monkeypatch, "-table")
        case tool:
            return stand_in(tool, tmp_path, monkeypatch)


def test_files_are_put_listed_replaced_read_and_removed(base_url, tmp_path):
    folder, inner = destination(f"{base_url}/new/set/"), destination(f"{base_url}/new/set/inner")
    file, copy = tmp_path / "some file", tmp_path / "copy"
    assert folder.listing() == {}

    inner.create()
    file.write_bytes(b"first")
    inner.put(file, "elsewhere.tar")
    folder.put(file, ".hidden")
    folder.put(file, "00000.tar")
    file.write_bytes(b"later")
    folder.put(file, "00000.tar")

    assert set(folder.listing()) == {".hidden", "00000.tar"}
    assert folder.holds("00000.tar", 5)
    assert folder.holds("00000.tar", 6) == base_url.startswith("irods")  # it lists no sizes
    folder.get("00000.tar", copy)
    assert copy.read_bytes() == b"later"

    folder.remove("00000.tar")
    assert not folder.holds("00000.tar", 5)
    with pytest.raises(StorageError):
        folder.get("00000.tar", tmp_path / "nothing")


def test_ssh_gets_the_user_and_the_port_and_never_prompts(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    destination(f"{ssh_account(tmp_path, monkeypatch)}{tmp_path}").put(tmp_path / "file", "copy")
    for call in (tmp_path / "ssh-calls").read_text().splitlines():
        assert all(part in call for part in ("BatchMode=yes", "2222", "-l me", "127.0.0.1"))
