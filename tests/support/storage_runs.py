"""Whole runs as a user starts them, against a host that counts what it is asked."""

import contextlib
import http.server
import os
import signal
import ssl
import subprocess
import threading
from collections import Counter

from tests.support.datasets import image_bytes
from tests.support.programs import need_module, need_program, wait_until


class PhotoHost(http.server.ThreadingHTTPServer):
    """Serves /N.jpg until its `with` block ends, and calls `on_request` before each answer."""

    request_queue_size = 128

    def __init__(self, certificate=None, padding=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hits, self.on_request, self.padding = Counter(), lambda: None, padding
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up when their run is stopped."""

    def photo(self, row):
        return image_bytes() + str(row).encode() + bytes(self.padding)

    def arguments(self, folder, rows, chunk_size, out="out"):
        """Write a manifest of this host's photos, and give the arguments that download it."""
        manifest = folder / "photos.txt"
        manifest.write_text("".join(f"{self.url}/{row}.jpg\n" for row in range(rows)))
        return [manifest, "-o", folder / out, f"--chunk-size={chunk_size}", "--allow-private"]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = b""
        if (row := self.path[1:].removesuffix(".jpg")).isdigit():
            self.server.hits[int(row)] += 1
            self.server.on_request()
            body = self.server.photo(row)
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def make_certificate(folder):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", folder / "host.pem", "-keyout", folder / "host.key"]
    run(need_program("openssl"), *request.split(), *files)
    return folder / "host.pem"


def run(*command, status=0, **options):
    """What the command printed."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@contextlib.contextmanager
def started(*command, **options):
    """The command in the background. Its process group is killed at the end."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def need_taskvine():
    """The path of vine_worker."""
    need_module("ndcctools")
    return need_program("vine_worker")


@contextlib.contextmanager
def manager(out, *arguments):
    """flowdc-manager in the background, and the port that it listens on."""
    need_taskvine()
    join = out / ".flowdc" / "join.txt"
    with started("flowdc-manager", *arguments, "--port=0", "--task-disk=100MB") as process:
        wait_until(lambda: process.poll() is not None or (join.exists() and join.read_text()), 120)
        yield process, join.read_text().split()[-1]


def worker_flags(password, workspace, port):
    resources = ["--cores=1", "--memory=2000", "--disk=2000", "--parent-death"]
    return ["--ssl", "-P", password, "-s", workspace, *resources, "127.0.0.1", port]
