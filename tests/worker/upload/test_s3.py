import hashlib
import random

import pytest

from flowdc.errors import StorageError
from flowdc.s3 import s3_client, split_s3
from flowdc.store import open_store
from flowdc.worker.upload.s3 import PART_SIZE, PARTS_AT_ONCE
from tests.support.minio import Minio
from tests.support.storage import destination


@pytest.fixture
def small_file(tmp_path):
    (tmp_path / "small").write_bytes(b"content")
    return tmp_path / "small"


def test_an_upload_outlives_a_server_that_stops_in_its_middle(tmp_path, monkeypatch):
    server = Minio(tmp_path / "server")
    for name, value in (server.environment | {"AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    content = random.Random(0).randbytes(PART_SIZE) * PARTS_AT_ONCE + b"the last part"
    (tmp_path / "big").write_bytes(content)
    restarts = []

    def stop_before_the_last_part(params, **_):
        if params["PartNumber"] > PARTS_AT_ONCE and not restarts:  # so one part has arrived
            server.stop()

    def restart_instead_of_pausing(seconds):
        restarts.append(seconds)
        server.start()

    server.start()
    try:
        url = server.new_bucket()
        s3_client().meta.events.register(
            "before-parameter-build.s3.UploadPart", stop_before_the_last_part
        )
        monkeypatch.setattr("flowdc.worker.upload.destination.sleep", restart_instead_of_pausing)
        destination(url, retries=1).put(tmp_path / "big", "00000.tar")

        assert len(restarts) == 1
        stored = open_store(url).read("00000.tar")
        assert hashlib.sha256(stored).digest() == hashlib.sha256(content).digest()
        head = s3_client().head_object(
            Bucket=split_s3(url)[0], Key="00000.tar", ChecksumMode="ENABLED"
        )
        assert head["ChecksumCRC32"].endswith(f"-{PARTS_AT_ONCE + 1}")
    finally:
        server.stop()


def test_a_refusal_names_the_file_and_no_credentials(bucket, minio, small_file, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(StorageError, match=f"{bucket}/00000.tar.*SignatureDoesNotMatch") as caught:
        destination(bucket).put(small_file, "00000.tar")
    assert "not-the-secret" not in str(caught.value)
    assert minio.access_key not in str(caught.value)


def test_a_machine_without_credentials_gives_up_at_once(bucket, small_file, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("flowdc.worker.upload.destination.sleep", pytest.fail)
    with pytest.raises(StorageError, match="Unable to locate credentials"):
        destination(bucket, retries=5).put(small_file, "00000.tar")


def test_a_malformed_endpoint_is_explained(bucket, small_file, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(StorageError, match="endpoint is not a URL"):
        destination(bucket).put(small_file, "00000.tar")
