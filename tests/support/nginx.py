"""A real nginx on loopback that limits its clients, in front of an `Origin`."""

import contextlib
import grp
import os
import subprocess
from typing import NamedTuple

from tests.support.programs import free_port, is_listening, need_program, wait_until

_CONFIG = """
daemon off; master_process off; pid nginx.pid;
{user}
events {{}}
http {{
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    log_format short '$msec $status $request_time';
    access_log off;
    keepalive_requests 100000;
    limit_req_zone $server_port zone=requests:1m rate={rate}r/s;
    limit_conn_zone $server_port zone=connections:1m;
    upstream origin {{ server {upstream}; keepalive 64; }}
    server {{
        listen 127.0.0.1:{port};
        location ~ ^/(robots.txt|.well-known/) {{ return 404; }}
        location / {{
            {limit};
            access_log requests.log short;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_pass http://origin;
        }}
    }}
}}
"""


class Logged(NamedTuple):
    ended_at: float
    status: int
    seconds: float


class Nginx(contextlib.AbstractContextManager):
    """`limit` is a directive on the zone `requests`, which refills at `rate`, or `connections`."""

    def __init__(self, folder, upstream, limit, rate=1):
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        folder.mkdir()
        # Started by root, nginx looks up a group "nobody", which Debian lacks.
        user = "" if os.geteuid() else f"user root {grp.getgrgid(0).gr_name};"
        config = _CONFIG.format(
            user=user, rate=rate, upstream=upstream, port=self._port, limit=limit
        )
        (folder / "nginx.conf").write_text(config)

    def __enter__(self):
        command = [need_program("nginx"), "-p", self._folder, "-c", "nginx.conf", "-e", "error.log"]
        self._process = subprocess.Popen(command)
        wait_until(lambda: self._process.poll() is not None or is_listening(self._port))
        assert self._process.poll() is None, (self._folder / "error.log").read_text()
        return self

    def __exit__(self, *error):
        self._process.terminate()
        self._process.wait()

    def photo_urls(self, count):
        return [f"{self.url}/photo/{number}.jpg" for number in range(count)]

    def requests(self):
        lines = map(str.split, (self._folder / "requests.log").read_text().splitlines())
        return [Logged(float(end), int(status), float(seconds)) for end, status, seconds in lines]
