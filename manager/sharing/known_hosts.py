"""What earlier runs learned of their busiest hosts, read from the shards that they left.

Without a URL that worked, a ban that still holds looks like a manifest of private URLs.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow.compute as pc

from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary, read_summary
from flowdc.locations import parse_location
from flowdc.manager.dataset.writer import Writer
from flowdc.parc import Learned
from flowdc.protocol.leases import KnownHost

MAX_SHARDS = 32  # of each kind that is searched; a start should not wait for more
MIN_HOSTS, MAX_HOSTS = 8, 500  # every task is told of them all
MIN_REQUESTS = 8  # a host that was asked less often is likely to have few rows left, too

_PARKED = (Reason.BANNED, Reason.LONG_WAIT)


def find_known_hosts(writer: Writer) -> dict[str, KnownHost]:
    newest_first = sorted(writer.shards.summaries(), key=lambda summary: -summary.finished_at)
    # Rows that were deferred without a request teach nothing, and may fill thousands of shards.
    served = [summary for summary in newest_first if summary.successes][:MAX_SHARDS]
    store, requests = writer.dataset.store, Counter[str]()
    learned: dict[str, Learned] = {}
    reports = {s.stem: read_summary(store, s.stem, with_hosts=True).hosts for s in served}
    for hosts in reports.values():
        for host, report in hosts.items():
            is_parked = any(reason in report.get("failures", ()) for reason in _PARKED)
            requests[host] += report.get("requests", 0) or report.get("successes", 0)
            requests[host] += MIN_REQUESTS * is_parked
            if host not in learned and (found := learned_in(report)):
                learned[host] = found
    wanted = {host for host, count in requests.most_common(MAX_HOSTS) if count >= MIN_REQUESTS}
    # A few in any case: without a URL that worked, a task of dead hosts looks like an outage.
    stored = (
        h for hosts in reports.values() for h, report in hosts.items() if report.get("successes")
    )
    wanted.update(itertools.islice(stored, MIN_HOSTS))
    canaries: dict[str, str] = {}
    for summary in served:
        if wanted & reports[summary.stem].keys() - canaries.keys():
            canaries = dict(_canaries(writer, summary, wanted)) | canaries
    parked_by: dict[str, list[str]] = {}
    for summary in newest_first:
        if Reason.LONG_WAIT in summary.failures:
            for host, url in _rows_told_to_wait(writer, summary):
                parked_by.setdefault(host, []).append(url)
    return {
        host: KnownHost(canaries.get(host), parked_by.get(host, []), learned.get(host))
        for host in canaries.keys() | parked_by.keys() | (learned.keys() & wanted)
    }


def find_stand_ins(writer: Writer) -> list[str]:
    """The digests that recent tasks found to be no item, the newest last."""
    shards = sorted(writer.shards.summaries(), key=lambda summary: summary.finished_at)
    reports = (
        read_summary(writer.dataset.store, summary.stem, with_hosts=True).hosts
        for summary in shards[-MAX_SHARDS:]
    )
    return list(dict.fromkeys(digest for hosts in reports for digest in stand_ins_of(hosts)))


def stand_ins_of(hosts: dict[str, dict[str, Any]]) -> list[str]:
    return [digest for report in hosts.values() for digest in report.get("stand_ins", ())]


def learned_in(report: dict[str, Any]) -> Learned | None:
    try:
        return msgspec.convert(report["learned"], Learned) if "learned" in report else None
    except msgspec.ValidationError:  # written by a later release
        return None


def _canaries(writer: Writer, summary: Summary, hosts: set[str]) -> Iterator[tuple[str, str]]:
    ledger = writer.dataset.ledger(summary.stem, ["row", "reason", "url", "final_url", "sha256"])
    stored = ledger.filter(pc.field("reason") == str(Reason.OK))
    counts = pc.value_counts(stored["sha256"])  # bytes that repeat may be a stand-in
    own = counts.field("values").filter(pc.equal(counts.field("counts"), 1))
    stored = stored.filter(pc.is_in(stored["sha256"], own))
    urls = writer.urls_to_request(summary.partition, stored)
    texts = pc.coalesce(stored["final_url"], urls).to_pylist()
    one_for_each_origin = {tuple(text.split("/", 3)[:3]): text for text in texts if text}
    for text in one_for_each_origin.values():
        if (url := parse_location(text)) and url.origin.host in hosts:
            yield url.origin.host, text


def _rows_told_to_wait(writer: Writer, summary: Summary) -> Iterator[tuple[str, str]]:
    """The host and URL of each row that met a long Retry-After itself."""
    ledger = writer.dataset.ledger(summary.stem, ["row", "reason", "url", "http_status"])
    is_told = (pc.field("reason") == str(Reason.LONG_WAIT)) & (pc.field("http_status") >= 400)
    for text in writer.urls_to_request(summary.partition, ledger.filter(is_told)).to_pylist():
        if url := parse_location(text):
            yield url.origin.host, text
