"""What a recipe adds to a download: other bytes may be the same picture, and a host may say 304."""

import asyncio
import contextlib
import re

from flowdc.format.outcomes import Reason, Rejected
from flowdc.images.placement import placement_box
from flowdc.protocol.alterations import BOX_TRANSFORM
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.transport import Answer
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.shard.items import LARGEST_TO_DECODE
from flowdc.worker.shard.preparation import Preparation
from flowdc.worker.shard.writer import Item

_ASKED_IN_FULL = 50  # one row in so many


async def is_same_picture(
    wanted: object, item: Item, position: int, preparation: Preparation, runtime: Runtime
) -> bool:
    """`wanted` is the hash of a stored copy, which may have been cropped or blurred like ours."""
    if not isinstance(wanted, str):
        return False
    from flowdc.images.perceptual import PATTERN, look_alike

    if not re.match(PATTERN, wanted):
        return False
    loop, most = asyncio.get_running_loop(), preparation.max_pixels
    with contextlib.suppress(Rejected, ValueError):
        if look_alike(wanted, await loop.run_in_executor(runtime.decoder, _hash, item, most)):
            return True
        if (ours := await preparation.apply(position, item)).sha256 != item.sha256:
            return look_alike(
                wanted, await loop.run_in_executor(runtime.decoder, _hash, ours, most)
            )
    return False


def _hash(item: Item, max_pixels: int) -> str:
    from flowdc.images.perceptual import measure
    from flowdc.images.processing import check_size

    if len(item.body) > LARGEST_TO_DECODE:
        raise ValueError("too large to decode")
    check_size(body := item.body[:], max_pixels)
    return measure(body, placement_box((item.ledger_fields or {}).get(BOX_TRANSFORM))).phash


class Revalidation:
    """Which requests of a recheck are conditional.

    Many servers leave a new opt-out header out of a 304. So a host is asked in full until it has
    sent an item without one, then now and then, and always once it has sent one.
    """

    def __init__(self, validators: list[str | None]) -> None:
        self._validators = validators
        self._is_trusted: dict[str, bool] = {}  # by host

    def validator_for(self, job: Job) -> str | None:
        is_row = job.position >= 0 and job.position % _ASKED_IN_FULL and not job.route
        if is_row and self._is_trusted.get(job.url.origin.host):
            return self._validators[job.position]
        return None

    def on_answer(self, job: Job, answer: Answer) -> None:
        if answer.failure and answer.failure.reason is Reason.ROBOTS_TAG:
            self._is_trusted[job.url.origin.host] = False
        elif answer.content_type:
            self._is_trusted.setdefault(job.url.origin.host, True)
