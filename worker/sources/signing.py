"""AWS Signature Version 4 for a GET. botocore's signer would take as long as the request."""

import functools
import hashlib
import hmac
import time
from typing import NamedTuple

_NO_BODY = hashlib.sha256().hexdigest()


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "Keys(...)"


def signed(
    headers: dict[str, str], host: str, path: str, keys: Keys, region: str, now: float
) -> dict[str, str]:
    """`headers`, whose names are in lower case, with those that sign them. `path` is encoded."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = headers | {"host": host, "x-amz-content-sha256": _NO_BODY, "x-amz-date": moment}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    lines, listed = "".join([f"{name}:{headers[name]}\n" for name in names]), ";".join(names)
    request = hashlib.sha256(f"GET\n{path}\n\n{lines}\n{listed}\n{_NO_BODY}".encode())
    scope = f"{moment[:8]}/{region}/s3/aws4_request"
    signer = _signer(keys.secret_key, scope).copy()
    signer.update(f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{request.hexdigest()}".encode())
    headers["Authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={listed}, Signature={signer.hexdigest()}"
    )
    return headers


@functools.lru_cache(maxsize=64)
def _signer(secret_key: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
