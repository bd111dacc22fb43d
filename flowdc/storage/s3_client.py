"""The one place that makes S3 clients and explains their errors."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from flowdc.errors import InputError, StorageError
from flowdc.storage.interface import OutageError, SetupError
from flowdc.storage.patience import pauses
from flowdc.storage.redaction import without_credentials

_READS = ("GetObject", "HeadObject", "ListObjectsV2")
_BUSY = (429, 500, 502, 503, 504)  # S3 answers 503 SlowDown for as long as it scales


def is_s3(location: object) -> bool:
    return str(location).startswith("s3://")


def sizes_below(bucket: str, prefix: str) -> Iterator[tuple[str, int]]:
    """The key and size of each object with this prefix, in folders of any depth."""
    pages = s3_client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return ((entry["Key"], entry["Size"]) for page in pages for entry in page.get("Contents", ()))


def split_s3(url: str) -> tuple[str, str]:
    """The bucket, and the key or prefix without slashes around it."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError(f"{url} names no bucket. Write it as s3://BUCKET/PREFIX.")
    return bucket, key.strip("/")


def s3_client(*, checksums: bool = True) -> Any:
    """This process's client. boto3 finds the credentials, and the endpoint in AWS_ENDPOINT_URL."""
    aws_variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _client(checksums, os.getpid(), tuple(aws_variables))


@functools.lru_cache(maxsize=2)
def _client(checksums: bool, pid: int, aws_variables: object) -> Any:
    """The last two only key the cache: a client survives neither a fork nor new credentials."""
    import boto3
    import botocore.handlers
    import botocore.session
    from botocore.config import Config

    core = botocore.session.get_session()
    # Parsing dates, which we never read, takes most of a listing's time.
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    config = Config(
        retries={"mode": "standard"},
        connect_timeout=10,
        max_pool_connections=32,
        request_checksum_calculation=None if checksums else "when_required",
    )
    try:
        client = boto3.Session(botocore_session=core).client("s3", config=config)
    except ValueError:
        raise SetupError(
            "The S3 endpoint is not a URL. Set AWS_ENDPOINT_URL to one like https://HOST:PORT."
        ) from None
    for operation in _READS:  # uploads have --upload-retries
        client.meta.events.register(f"needs-retry.s3.{operation}", _pause_while_busy)
    if core.get_credentials() is None:  # a public bucket can still be read
        for operation in _READS:
            client.meta.events.register_first(
                f"choose-signer.s3.{operation}", botocore.handlers.disable_signing
            )
    return client


def _pause_while_busy(response: Any, request_dict: dict[str, Any], **_: Any) -> float | None:
    """botocore tries again after this pause. By itself it gives up within three seconds."""
    if response is None or response[0].status_code not in _BUSY:
        return None
    return next(request_dict["context"].setdefault("flowdc_pauses", pauses()), None)


@contextlib.contextmanager
def s3_errors(url: str) -> Iterator[None]:
    """Turn boto3's errors into FileNotFoundError or StorageError."""
    from boto3.exceptions import Boto3Error
    from botocore import exceptions

    try:
        yield
    except (Boto3Error, exceptions.BotoCoreError, exceptions.ClientError) as error:
        if error_code(error) in ("NoSuchKey", "404"):
            raise FileNotFoundError(url) from None
        kind, remedy = (
            StorageError,
            "Check the bucket's name, your AWS credentials and AWS_ENDPOINT_URL.",
        )
        if isinstance(error, exceptions.NoCredentialsError):
            kind = SetupError
        elif isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            kind = OutageError
        elif isinstance(error, exceptions.ClientError) and _status(error) in _BUSY:
            remedy = "The storage is overloaded. Try again later, or with fewer processes."
        raise kind(f"{url}: {without_credentials(str(error)).rstrip('.')}. {remedy}") from None


def _status(error: Any) -> object:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def error_code(error: BaseException) -> str | None:
    """The service's name for its refusal. None if it did not answer."""
    code: str | None = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
    return code
