"""An s3:// row is an HTTP request like any other, with an endpoint and a signature from here."""

import asyncio
import math
import re
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple
from urllib.parse import quote

from flowdc.errors import FlowdcError
from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings import Settings
from flowdc.settings.sources import AllowedSources
from flowdc.storage.s3_client import bucket_url, current_keys, s3_errors
from flowdc.urls import Origin, Url, parse_url
from flowdc.worker.hosts.transport import Answer
from flowdc.worker.http.client import Client, Pool
from flowdc.worker.http.connection import Connection
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.heads import Head
from flowdc.worker.link.watch import LinkWatch
from flowdc.worker.sources.signing import Keys, signed
from flowdc.worker.sources.tokens import Renewed

MAY_BE_OUTDATED = (301, 307, 400, 401, 403)  # how S3 answers old keys, or the wrong region

_KEYS_HOLD = 5.0  # seconds; botocore renews a role's keys minutes before they expire
_LOGIN_PATIENCE = 15.0  # seconds for which new keys are awaited once the old ones have expired
_REGION = re.compile(r"[a-z0-9-]{1,40}")


class Access(NamedTuple):
    root: Url  # a key is appended to its target
    region: str
    keys: Keys | None  # None without credentials, which a public bucket does not need


class BucketClient(Client):
    """A client that also gets what --allow-source names in buckets."""

    def __init__(self, options: Settings, certificates: str | None, link: LinkWatch) -> None:
        super().__init__(options, certificates, link)
        self._allowed = AllowedSources(options)
        self._payer = {"x-amz-request-payer": "requester"} if options.requester_pays else {}
        self._regions: dict[str, str] = {}  # that S3 has named for a bucket
        self._accesses: dict[str, tuple[Access, float]] = {}  # with the time of the look-up
        self._looking_up = asyncio.Lock()

    async def access(self, bucket: str, *, anew: bool = False) -> Access:
        """Raises Rejected if the AWS configuration is unusable."""
        since = time.monotonic() - (0 if anew else _KEYS_HOLD)
        if self._looked_up_at(bucket) < since:
            async with self._looking_up:
                if self._looked_up_at(bucket) < since:
                    now = time.monotonic()
                    access = await asyncio.to_thread(_look_up, bucket, self._regions.get(bucket))
                    self._accesses[bucket] = access, now
        return self._accesses[bucket][0]

    async def on_refused(self, bucket: str, used: Access, answer: Answer) -> None:
        """Raises Renewed if the keys or the region have changed, and Rejected for expired keys."""
        has_expired = answer.failure is not None and answer.failure.reason is Reason.EXPIRED
        deadline = time.monotonic() + has_expired * min(_LOGIN_PATIENCE, self._options.max_wait)
        while await self.access(bucket, anew=True) == used:
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(1)
        else:
            raise Renewed
        if has_expired:
            raise Rejected(Reason.NO_CREDENTIALS, "the AWS keys have expired")
        if answer.failure and answer.failure.reason is Reason.FORBIDDEN:
            answer.failure.message += ": check the AWS credentials, or pass --requester-pays"

    def look_ahead(self, origin: Origin) -> None:
        if origin.scheme != "s3":  # a bucket's name is no host's
            super().look_ahead(origin)

    def get(
        self, pool: Pool, target: str, headers: dict[str, str] | None, deadline: Deadline
    ) -> Coroutine[Any, Any, tuple[Connection, Head]]:
        get = self._get_object if pool.origin.scheme == "s3" else super().get
        return get(pool, target, headers, deadline)

    async def _get_object(
        self, pool: Pool, target: str, headers: dict[str, str] | None, deadline: Deadline
    ) -> tuple[Connection, Head]:
        bucket = pool.origin.host
        root, region, keys = await self.access(bucket)
        if not (pool.route and pool.route.origin == root.origin):
            while pool.idle:
                pool.idle.pop().close()
            # The user has chosen the endpoint, and a manifest cannot change it.
            self._set_up(pool, root.origin).may_be_private = True
        path, own = root.target + quote(target[1:], errors="surrogateescape"), self._payer
        if not self._allowed.allows(Url(pool.origin, target)):
            path, own = "/robots.txt", {}  # a probe of the network, to which any answer will do
        elif keys:
            own = signed(own, root.origin.host, path, keys, region, time.time())
        # A --header is for web hosts.
        ranges = {name: value for name, value in (headers or {}).items() if "Range" in name}
        connection, head = await super().get(pool, path, own | ranges, deadline)
        if head.status in MAY_BE_OUTDATED:
            named = head.headers.get("x-amz-bucket-region", region)
            if named != region and _REGION.fullmatch(named):
                self._regions[bucket] = named
                connection.close()  # it leads to the wrong region
        return connection, head

    def _looked_up_at(self, bucket: str) -> float:
        return self._accesses[bucket][1] if bucket in self._accesses else -math.inf


def _look_up(bucket: str, region: str | None) -> Access:
    try:
        with s3_errors(f"s3://{bucket}"):
            (url, region), keys = bucket_url(bucket, region), current_keys()
    except FlowdcError as error:
        raise Rejected(Reason.NO_CREDENTIALS, str(error)) from None
    if not (root := parse_url(url)):
        raise Rejected(Reason.NO_CREDENTIALS, "AWS_ENDPOINT_URL is no http(s) URL")
    return Access(root, region, keys and Keys(*keys))
