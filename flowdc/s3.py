"""The one place that makes S3 clients and explains their errors."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from flowdc.errors import InputError, StorageError


def is_s3(location: object) -> bool:
    return str(location).startswith("s3://")


def split_s3(url: str) -> tuple[str, str]:
    """The bucket, and the key or prefix without slashes around it."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError(f"{url} names no bucket. Write it as s3://BUCKET/PREFIX.")
    return bucket, key.strip("/")


def s3_client() -> Any:
    """This process's client. boto3 finds the credentials, and the endpoint in AWS_ENDPOINT_URL."""
    aws_variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _client(os.getpid(), tuple(aws_variables))


@functools.lru_cache(maxsize=1)
def _client(pid: int, aws_variables: object) -> Any:
    """The arguments only key the cache: a client survives neither a fork nor new credentials."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=32)
    try:
        return boto3.Session().client("s3", config=config)
    except ValueError:
        raise StorageError(
            "The S3 endpoint is not a URL. Set AWS_ENDPOINT_URL to one like https://HOST:PORT."
        ) from None


@contextlib.contextmanager
def s3_errors(url: str) -> Iterator[None]:
    """Turn boto3's errors into FileNotFoundError or StorageError."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
        if code in ("NoSuchKey", "404"):
            raise FileNotFoundError(url) from None
        raise StorageError(
            f"{url}: {str(error).rstrip('.')}. "
            "Check the bucket's name, your AWS credentials and AWS_ENDPOINT_URL."
        ) from None
