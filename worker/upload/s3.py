"""S3, and whatever speaks its protocol, through boto3."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from flowdc.errors import StorageError
from flowdc.format.names import stem_of
from flowdc.s3 import s3_client, s3_errors, split_s3
from flowdc.store import S3Store
from flowdc.worker.upload.destination import (
    Listing,
    RemoteFolder,
    SetupError,
    without_credentials,
)

PART_SIZE = 16 * 2**20  # boto3 raises it for a file that would need over 10,000 parts
PARTS_AT_ONCE = 4


class S3Folder(RemoteFolder):
    def __init__(self, url: str, retries: int) -> None:
        self.bucket, prefix = split_s3(url)
        self.prefix = f"{prefix}/" if prefix else ""
        super().__init__(url, retries)

    def put_once(self, path: Path, name: str) -> None:
        from boto3.s3.transfer import TransferConfig

        parts = TransferConfig(
            multipart_threshold=PART_SIZE,
            multipart_chunksize=PART_SIZE,
            max_concurrency=PARTS_AT_ONCE,
        )
        with self._errors(name):
            # boto3 sends each part's CRC32, and the server refuses a part that differs.
            s3_client().upload_file(str(path), self.bucket, self.prefix + name, Config=parts)
        if self.listing(name) != {name: path.stat().st_size}:
            raise StorageError(f"{self.url}/{name} was accepted, but is not there in full.")

    def listing(self, only: str = "") -> Listing:
        with self._errors(only):
            if not only:
                return {name: size for name, size in S3Store(self.url).sizes().items() if name}
            with contextlib.suppress(FileNotFoundError), s3_errors(f"{self.url}/{only}"):
                head = s3_client().head_object(Bucket=self.bucket, Key=self.prefix + only)
                return {only: head["ContentLength"]}
        return {}

    def get(self, name: str, path: Path) -> None:
        with self._errors(name):
            content = S3Store(self.url).read(name)
        path.write_bytes(content)

    def remove(self, name: str) -> None:
        with self._errors(name):
            s3_client().delete_object(Bucket=self.bucket, Key=self.prefix + name)

    def abort_unfinished_shards(self) -> None:
        with self._errors(""):
            # MinIO takes a prefix here for a whole key, so the filter is ours.
            pages = s3_client().get_paginator("list_multipart_uploads").paginate(Bucket=self.bucket)
            uploads = [upload for page in pages for upload in page.get("Uploads", ())]
        for upload in uploads:
            key = upload["Key"]
            if key.startswith(self.prefix) and stem_of(name := key.removeprefix(self.prefix)):
                with self._errors(name):
                    s3_client().abort_multipart_upload(
                        Bucket=self.bucket, Key=key, UploadId=upload["UploadId"]
                    )

    @contextlib.contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        from botocore.exceptions import NoCredentialsError

        url = f"{self.url}/{name}"
        try:
            with s3_errors(url):
                yield
        except FileNotFoundError:
            raise StorageError(f"{url} was not found.") from None
        except StorageError as error:
            kind = SetupError if isinstance(error.__context__, NoCredentialsError) else StorageError
            raise kind(without_credentials(str(error))) from None
