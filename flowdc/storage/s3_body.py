"""An S3 object's bytes. boto3 stops retrying once the headers have come; this goes on."""

import io
import logging
from collections.abc import Mapping
from time import sleep
from typing import Any

from flowdc.storage.interface import OutageError
from flowdc.storage.s3_client import error_code, s3_client, s3_errors

_PAUSES = (0, 0.5, 1, 2, 4)  # before each further try that follows one without a single byte
_CHUNK = 1 << 18  # a read that breaks off loses what it had gathered

log = logging.getLogger(__name__)


class ResumingBody(io.RawIOBase):
    """At most `size` bytes from `start`. After a break it asks for the rest of the same version."""

    def __init__(
        self, url: str, address: Mapping[str, str], start: int = 0, size: int | None = None
    ) -> None:
        self._url, self._address = url, dict(address)
        self._position, self._end = start, None if size is None else start + size
        self._body: Any = None
        with s3_errors(url):
            self._request()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        wanted = self._left if size < 0 else min(size, self._left)
        chunks = []
        while wanted > 0:
            chunks.append(self._next_chunk(min(wanted, _CHUNK)))
            wanted -= len(chunks[-1])
        return b"".join(chunks)

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
        super().close()

    @property
    def _left(self) -> int:
        return (self._end or 0) - self._position

    def _next_chunk(self, size: int) -> bytes:
        from botocore.exceptions import BotoCoreError, FlexibleChecksumError
        from urllib3.exceptions import HTTPError

        with s3_errors(self._url):
            for pause in _PAUSES:
                try:
                    if self._body is None:
                        sleep(pause)
                        self._request()
                    if chunk := bytes(self._body.read(size)):
                        self._position += len(chunk)
                        if not self._left:
                            self._body.read(1)  # at the end, boto3 compares the checksum
                        return chunk
                except FlexibleChecksumError:
                    raise
                except (BotoCoreError, HTTPError, OSError) as error:
                    log.info("%s broke off at byte %d: %r", self._url, self._position, error)
                if self._body is not None:
                    self._body.close()
                    self._body = None
        raise OutageError(
            f"{self._url} keeps breaking off at byte {self._position:,}. "
            "Check the connection to the storage, and try again."
        )

    def _request(self) -> None:
        from botocore.exceptions import ClientError

        more = {}
        if self._position or self._end is not None:
            more["Range"] = f"bytes={self._position}-{'' if self._end is None else self._end - 1}"
        try:
            answer = s3_client().get_object(**self._address, **more)
        except ClientError as error:
            if error_code(error) != "InvalidRange":
                raise
            self._end = self._position  # the object ends before the range begins
        else:
            self._body, self._end = answer["Body"], self._position + answer["ContentLength"]
            self._address["IfMatch"] = answer["ETag"]
