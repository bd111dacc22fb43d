"""What the benchmarks share: a loopback nginx, the cost of a command, and Markdown tables."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flowdc.manager.engines.processes import find_program

_NGINX_CONFIG = """
{user}
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  sendfile on;
  keepalive_requests 100000;
  {temporary_paths}
  server {{
    listen 127.0.0.1:{http} backlog=2048;
    listen 127.0.0.1:{https} ssl backlog=2048;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    root {files};
  }}
}}
"""


# A child starts with its parent's peak memory, so a small parent stands in between.
_METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=2)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


@dataclass(frozen=True)
class FileServer:
    ports: Mapping[str, int]
    certificate: Path
    folder: Path

    def url(self, name: str, scheme: str = "http") -> str:
        return f"{scheme}://127.0.0.1:{self.ports[scheme]}/{name}"

    def add_copies(self, jpegs: Sequence[bytes], count: int) -> list[str]:
        """Serves `count` files that are made of `jpegs` in turn. Returns their names."""
        copies = Path(tempfile.mkdtemp(dir=self.folder))
        for number in range(count):
            (copies / f"{number}.jpg").write_bytes(numbered(jpegs[number % len(jpegs)], number))
        os.sync()
        return [f"{copies.name}/{number}.jpg" for number in range(count)]


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float  # of the command and all the processes that it waited for
    wall_seconds: float
    peak_bytes: int  # of the largest single process


def numbered(jpeg: bytes, number: int) -> bytes:
    """With the number in a comment. FLOW-DC would take equal bytes for a host's placeholder."""
    return jpeg[:2] + b"\xff\xfe\0\x0a" + number.to_bytes(8) + jpeg[2:]


def program(name: str) -> str:
    return find_program(name) or sys.exit(f"This benchmark needs {name}. `make env` installs it.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def serve_files(files: Path) -> Iterator[FileServer]:
    """nginx, serving the folder `files` over HTTP and HTTPS without limits."""
    with tempfile.TemporaryDirectory() as home:
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=benchmark "
            "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
        )
        openssl = [program("openssl"), *request.split()]
        subprocess.run(openssl, cwd=home, check=True, capture_output=True)
        ports = {"http": free_port(), "https": free_port()}
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = " ".join(f"{kind}_temp_path temp;" for kind in kinds)
        user = "user root;" if os.geteuid() == 0 else ""  # its default user may not exist
        config = _NGINX_CONFIG.format(
            user=user, files=files.absolute(), temporary_paths=paths, **ports
        )
        Path(home, "nginx.conf").write_text(config)
        command = [program("nginx"), "-p", home, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command) as nginx:
            try:
                while nginx.poll() is None and not Path(home, "nginx.pid").exists():
                    time.sleep(0.02)
                if nginx.returncode is not None:
                    sys.exit(f"nginx did not start: {Path(home, 'error.log').read_text()}")
                yield FileServer(ports, Path(home, "certificate.pem"), files)
            finally:
                nginx.terminate()


def measure(command: Sequence[object], variables: Mapping[str, str] | None = None) -> Cost:
    """Run `command` to its end. Its output is shown only if it fails."""
    began = time.monotonic()
    words = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    result = subprocess.run(words, env={**os.environ, **(variables or {})}, capture_output=True)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-2000:].decode(errors='replace')}")
    cpu_seconds, peak_bytes = result.stdout.split()
    return Cost(float(cpu_seconds), time.monotonic() - began, int(peak_bytes))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
