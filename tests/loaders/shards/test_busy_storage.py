"""A real S3 server behind a front that refuses, or hangs up, for some requests in a row."""

import http.client
import http.server
import threading

import pytest

from flowdc.errors import StorageError
from flowdc.loaders import DataStream, ShardDataset
from flowdc.loaders.shards import changes
from flowdc.storage import S3Store, patience
from tests.support.samples import numbered_dataset
from tests.support.streams import flat

SLOW_DOWN = b"<Error><Code>SlowDown</Code></Error>"


class Front(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            status, headers, body = self.server.faults.pop(), [], SLOW_DOWN
        except IndexError:
            behind = http.client.HTTPConnection("127.0.0.1", self.server.target)
            behind.request(self.command, self.path, headers=self.headers)
            answer = behind.getresponse()
            status, headers, body = answer.status, answer.getheaders(), answer.read()
            behind.close()
        if status:
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def faults(tmp_path, bucket, minio, monkeypatch):
    """The statuses of the next answers. None hangs up."""
    for path in numbered_dataset(tmp_path / "data").iterdir():
        S3Store(bucket).put(path, path.name)
    monkeypatch.setattr(patience, "_LONGEST_PAUSE", 0.001)
    monkeypatch.setattr(patience, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(changes, "_REMOTE_PAUSE", 1000)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Front) as server:
        server.faults, server.target = [], minio.port
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server.faults
        server.shutdown()


def test_opening_and_reading_wait_for_storage_that_is_busy_or_away(tmp_path, bucket, faults):
    faults += [503] * 12
    dataset = ShardDataset(bucket, cache_dir=tmp_path / "cache", cache_bytes=1)
    expected = list(ShardDataset(tmp_path / "data"))
    for fault in (503, 429, None):
        faults += [fault] * 12
        assert dataset[3] == expected[3] and not faults
        faults += [fault] * 12
        assert flat(DataStream(dataset, 4, shuffle=False)) == expected


def test_the_wait_ends_and_is_no_damage(tmp_path, bucket, faults, monkeypatch):
    dataset = ShardDataset(bucket, cache_dir=tmp_path / "cache")
    faults += [403]
    with pytest.raises(StorageError, match="credentials"):
        dataset[0]
    monkeypatch.setattr(patience, "MAX_WAIT", 0.05)
    for fault, complaint in ((503, "SlowDown.*overloaded"), (None, "AWS_ENDPOINT_URL")):
        faults[:] = [fault] * 10_000
        with pytest.raises(StorageError, match=complaint):
            list(DataStream(dataset, skip_damaged=True))
