"""Checking an item against its row's --hash-col as its bytes arrive, from a host or a disk."""

import hashlib
from collections.abc import Sequence

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.receiving import Receiver
from flowdc.worker.shard.items import published_hash

Wanted = tuple[str, str] | None  # the name of a hash function, and the manifest's value


def expect_hash(hashes: Sequence[str | bytes | None], position: int, receiver: Receiver) -> Wanted:
    """Has `receiver` compute that hash too. A request that is no row's has a negative position."""
    if wanted := published_hash(hashes[position]) if hashes and position >= 0 else None:
        receiver.digests.append(hashlib.new(wanted[0], usedforsecurity=False))
    return wanted


def hash_mismatch(wanted: Wanted, receiver: Receiver) -> Rejected | None:
    if wanted and (found := receiver.digests[1].hexdigest()) != wanted[1]:
        return Rejected(Reason.HASH_MISMATCH, f"its {wanted[0]} is {found}")
    return None
