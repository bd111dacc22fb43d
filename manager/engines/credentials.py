"""The password and certificate of a TaskVine run. Both outlive it, so that workers can rejoin."""

import secrets
import subprocess
from pathlib import Path

from flowdc.errors import InputError
from flowdc.files import write_atomically
from flowdc.manager.engines.processes import find_program


def password_file(chosen: str | None, state: Path) -> Path:
    if chosen:
        path = Path(chosen).expanduser().absolute()
        if not path.is_file() or not path.stat().st_size:
            raise InputError(f"--password-file {path} is missing or empty. Write a password in it.")
        return path
    path = state / "password"
    if not path.exists():
        write_atomically(path, secrets.token_urlsafe(32).encode(), mode=0o600)
    return path


def key_and_certificate(state: Path) -> tuple[Path, Path]:
    key, certificate = state / "key.pem", state / "certificate.pem"
    if not (key.exists() and certificate.exists()):
        if not (openssl := find_program("openssl")):
            raise InputError("SSL needs the openssl program. Install it, or pass --no-ssl.")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 3650"
        command = [openssl, *request.split(), "-subj", "/CN=flowdc", "-keyout", "-", "-out", "-"]
        made = subprocess.run(command, capture_output=True)
        if made.returncode:
            raise InputError(f"openssl failed: {made.stderr.decode()}. Mend it, or pass --no-ssl.")
        private, mark, public = made.stdout.partition(b"-----BEGIN CERTIFICATE-----")
        write_atomically(key, private, mode=0o600)
        write_atomically(certificate, mark + public)
    return key, certificate
