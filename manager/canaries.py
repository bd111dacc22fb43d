"""For each host that banned an earlier run, a URL that worked then.

Without one, a ban that still holds looks like a manifest of private URLs, and the rows would fail.
"""

from collections.abc import Iterator

from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.shelf import Shelf
from flowdc.urls import parse_url

_OTHER_SHARDS_SEARCHED = 100


def find_canaries(shelf: Shelf) -> dict[str, str]:
    newest_first = sorted(shelf.summaries(), key=lambda summary: -summary.finished_at)
    with_bans = [summary for summary in newest_first if Reason.BANNED in summary.failures]
    others = [summary for summary in newest_first if Reason.BANNED not in summary.failures]
    wanted = {host for summary in with_bans for host, _ in _urls(shelf, summary, Reason.BANNED)}
    canaries: dict[str, str] = {}
    for summary in with_bans + others[:_OTHER_SHARDS_SEARCHED]:
        if not wanted:
            break
        worked = dict(_urls(shelf, summary, Reason.OK))
        canaries |= {host: worked[host] for host in wanted & worked.keys()}
        wanted -= worked.keys()
    return canaries


def _urls(shelf: Shelf, summary: Summary, reason: Reason) -> Iterator[tuple[str, str]]:
    """The host and the URL at which each row with this outcome ended."""
    for row in shelf.dataset.ledger(summary.stem, ["reason", "url", "final_url"]).to_pylist():
        if row["reason"] == reason and (url := parse_url(text := row["final_url"] or row["url"])):
            yield url.origin.host, text
