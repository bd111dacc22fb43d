"""The one place that makes S3 clients and explains their errors."""

import contextlib
import functools
import os
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from flowdc.errors import InputError, StorageError
from flowdc.storage.interface import OutageError, SetupError
from flowdc.storage.patience import pauses
from flowdc.storage.redaction import without_credentials

_READS = ("GetObject", "HeadObject", "ListObjectsV2")
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_BUSY = (429, 500, 502, 503, 504)  # S3 answers 503 SlowDown for as long as it scales


def is_s3(location: object) -> bool:
    return str(location).startswith("s3://")


def sizes_below(bucket: str, prefix: str, **request: str) -> Iterator[tuple[str, int]]:
    """The key and size of each object with this prefix, in folders of any depth."""
    listing = s3_client().get_paginator("list_objects_v2")
    pages = listing.paginate(Bucket=bucket, Prefix=prefix, **request)
    return ((entry["Key"], entry["Size"]) for page in pages for entry in page.get("Contents", ()))


def split_s3(url: str) -> tuple[str, str]:
    """The bucket, and the key or prefix without slashes around it."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError(f"{url} names no bucket. Write it as s3://BUCKET/PREFIX.")
    return bucket, key.strip("/")


def s3_client(*, checksums: bool = True) -> Any:
    """This process's client. boto3 finds the credentials, and the endpoint in AWS_ENDPOINT_URL."""
    return _session(checksums, None, _configuration()).client


def bucket_url(bucket: str, region: str | None) -> tuple[str, str]:
    """The URL to which a key is appended, and its region: the configured one, unless given."""
    meta = _session(True, region, _configuration()).client.meta
    scheme, _, endpoint = meta.endpoint_url.rstrip("/").partition("://")
    is_virtual = (meta.config.s3 or {}).get("addressing_style") == "virtual"
    place = f"{bucket}.{endpoint}" if is_virtual else f"{endpoint}/{bucket}"
    return f"{scheme}://{place}/", meta.region_name.replace("aws-global", "us-east-1")


def current_keys() -> tuple[str, str, str | None] | None:
    """The access key, the secret key and the session's token, if there are credentials."""
    if not (credentials := _session(True, None, _configuration()).credentials):
        return None
    keys = credentials.get_frozen_credentials()
    return keys.access_key, keys.secret_key, keys.token


class _Session(NamedTuple):
    client: Any
    credentials: Any


def _configuration() -> Hashable:
    """Changes with a fork, and with new credentials. botocore itself reads its files only once."""
    stamps = []
    for variable, default in _FILES.items():
        with contextlib.suppress(OSError):
            status = os.stat(os.path.expanduser(os.environ.get(variable, default)))
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
    variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return os.getpid(), *variables, *stamps


@functools.lru_cache(maxsize=8)
def _session(checksums: bool, region: str | None, configuration: Hashable) -> _Session:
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
        client = boto3.Session(botocore_session=core).client("s3", region, config=config)
    except ValueError:
        raise SetupError(
            "The S3 endpoint is not a URL. Set AWS_ENDPOINT_URL to one like https://HOST:PORT."
        ) from None
    for operation in _READS:  # uploads have --upload-retries
        client.meta.events.register(f"needs-retry.s3.{operation}", _pause_while_busy)
    if (credentials := core.get_credentials()) is None:  # a public bucket can still be read
        for operation in _READS:
            client.meta.events.register_first(
                f"choose-signer.s3.{operation}", botocore.handlers.disable_signing
            )
    return _Session(client, credentials)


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
