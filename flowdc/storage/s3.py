"""S3, and whatever speaks its protocol, through boto3."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

from flowdc.errors import StorageError
from flowdc.storage.interface import SetupError, Store
from flowdc.storage.s3_body import ResumingBody
from flowdc.storage.s3_client import error_code, s3_client, s3_errors, split_s3

PART_SIZE = 16 * 2**20  # boto3 raises it for a file that would need over 10,000 parts
PARTS_AT_ONCE = 4

_SMALL_FILE = 4096
_REFUSED_FOR_GOOD = (400, 403, 411, 501)


class S3Store(Store):
    reads_ranges = True

    def __init__(self, url: str, retries: int = 0) -> None:
        super().__init__(url.rstrip("/"), retries)
        self._bucket, prefix = split_s3(url)
        self._prefix = f"{prefix}/" if prefix else ""

    def sizes(self, only: str = "") -> dict[str, int]:
        return {name: size for name, (size, _) in self.stamps(only).items()}

    def stamps(self, only: str = "") -> dict[str, tuple[int, str]]:
        if only:
            with contextlib.suppress(FileNotFoundError), self._errors(only):
                head = s3_client().head_object(**self._address(only))
                return {only: (head["ContentLength"], head.get("ETag", ""))}
            return {}
        with s3_errors(self.location):
            listing = s3_client().get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/")
            return {
                name: (entry["Size"], entry.get("ETag", ""))
                for page in pages
                for entry in page.get("Contents", ())
                if (name := entry["Key"].removeprefix(self._prefix))  # consoles mark a folder so
            }

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, ResumingBody(f"{self.location}/{name}", self._address(name)))

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        with ResumingBody(f"{self.location}/{name}", self._address(name), start, size) as body:
            return body.read()

    def get(self, name: str, path: Path) -> None:
        with self.open(name) as body, path.open("wb") as copy:
            shutil.copyfileobj(body, copy, 1 << 20)

    def put_once(self, path: Path, name: str) -> None:
        from boto3.s3.transfer import TransferConfig

        # boto3 sends each part's CRC32, and the server refuses a part that differs.
        with self._errors(name):
            if path.stat().st_size <= _SMALL_FILE:
                self._put_small(path.read_bytes(), name)
            else:
                parts = TransferConfig(
                    multipart_threshold=PART_SIZE,
                    multipart_chunksize=PART_SIZE,
                    max_concurrency=PARTS_AT_ONCE,
                )
                s3_client().upload_file(str(path), **self._address(name), Config=parts)
        if self.sizes(name) != {name: path.stat().st_size}:
            raise StorageError(f"{self.location}/{name} was accepted, but is not there in full.")

    def remove(self, name: str) -> None:
        with self._errors(name):
            s3_client().delete_object(**self._address(name))

    def abort_unfinished_uploads(self, is_ours: Callable[[str], object]) -> None:
        with s3_errors(self.location):
            # MinIO takes a prefix here for a whole key, so the filter is ours.
            listing = s3_client().get_paginator("list_multipart_uploads")
            pages = listing.paginate(Bucket=self._bucket)
            for upload in [upload for page in pages for upload in page.get("Uploads", ())]:
                key = upload["Key"]
                if key.startswith(self._prefix) and is_ours(name := key.removeprefix(self._prefix)):
                    s3_client().abort_multipart_upload(
                        **self._address(name), UploadId=upload["UploadId"]
                    )

    def _put_small(self, content: bytes, name: str) -> None:
        """Services that do not know checksums refuse them with all sorts of errors, so we try."""
        from botocore.exceptions import ClientError

        try:
            s3_client().put_object(**self._address(name), Body=content)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in _REFUSED_FOR_GOOD:
                raise
            s3_client(checksums=False).put_object(**self._address(name), Body=content)
            raise SetupError(
                f"{self.location} rejects CRC32 checksums ({error_code(error)}). Set "
                "AWS_REQUEST_CHECKSUM_CALCULATION=when_required for the manager and the workers."
            ) from None

    def _address(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _errors(self, name: str) -> contextlib.AbstractContextManager[None]:
        return s3_errors(f"{self.location}/{name}")
