"""A real HAProxy on loopback that limits its clients' rate, in front of an `Origin`."""

import contextlib
import subprocess

from tests.support.programs import free_port, is_listening, need_program, wait_until

_CONFIG = """
defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
    timeout tarpit 500ms
frontend limited
    bind 127.0.0.1:{port}
    log stdout format raw local0
    log-format "%ST %HU"
    stick-table type ip size 10 expire 60s store http_req_rate(1s)
    http-request return status 404 if {{ path /robots.txt /.well-known/tdmrep.json }}
    http-request track-sc0 src
    http-request {action} if {{ sc_http_req_rate(0) gt {rate} }}
    default_backend origin
backend origin
    server origin {upstream}
"""


class HAProxy(contextlib.AbstractContextManager):
    """Meets requests beyond `rate` in a sliding second with `action`, such as `deny`."""

    def __init__(self, folder, upstream, action, rate):
        self._folder, self._port = folder, free_port()
        folder.mkdir()
        config = _CONFIG.format(port=self._port, upstream=upstream, action=action, rate=rate)
        (folder / "haproxy.cfg").write_text(config)

    def __enter__(self):
        command = [need_program("haproxy"), "-db", "-f", self._folder / "haproxy.cfg"]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(lambda: self._process.poll() is not None or is_listening(self._port))
        assert self._process.poll() is None, (self._folder / "log").read_text()
        return self

    def __exit__(self, *error):
        self._process.terminate()
        self._process.wait()

    def photo_urls(self, count):
        return [f"http://127.0.0.1:{self._port}/photo/{number}.jpg" for number in range(count)]

    def requests(self):
        """How many photos were asked for, served or not."""
        return (self._folder / "log").read_text().count("/photo/")
