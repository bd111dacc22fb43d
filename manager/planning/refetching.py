"""Which outcomes of earlier runs this run does not let stand."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa

from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Reason, Status
from flowdc.format.summary import Summary
from flowdc.locations import parse_location
from flowdc.settings import Settings
from flowdc.settings.hosts import applies_to
from flowdc.settings.http import hosts_without_opt_outs
from flowdc.settings.sources import AllowedSources
from flowdc.urls import Url


class Refetching:
    """Deferred rows, those that --retry-failed names, and those that a new flag now allows."""

    def __init__(self, settings: Settings) -> None:
        retry = settings.retry_failed
        self._retries = retry is True
        lifted: dict[Reason, bool | list[str]] = {
            Reason.PRIVATE_ADDRESS: settings.allow_private,
            Reason.BAD_CERTIFICATE: settings.insecure,
            Reason.ROBOTS_TXT: settings.ignore_robots_txt,
            Reason.ROBOTS_TAG: hosts_without_opt_outs(settings),
        }
        self._everywhere = {
            reason.value
            for reason in Reason
            if reason.status == Status.DEFERRED
            or lifted.get(reason) is True
            or (reason.status in retry if isinstance(retry, list) else retry and reason.retryable)
        } - {Reason.TAKEN_DOWN}
        self._at_urls: dict[str, Callable[[Url], bool]] = {
            reason: functools.partial(_is_at, hosts)
            for reason, hosts in lifted.items()
            if isinstance(hosts, list) and hosts
        }
        if settings.allow_source:  # earlier releases took such rows for invalid
            reasons = Reason.SOURCE_NOT_ALLOWED, Reason.INVALID_URL
            self._at_urls |= dict.fromkeys(reasons, AllowedSources(settings).allows)

    def lets_replacement_fail(self, reason: str) -> bool:
        """Whether an outdated sample whose new URL failed so is left alone in this run."""
        return not (self._retries or reason in self._everywhere or reason in self._at_urls)

    def kept_reasons(self, dataset: Dataset, shards: Sequence[Summary]) -> dict[str, int]:
        """A partition's outcomes that stand, counted. Reads ledgers only when it must."""
        standing = dataset.standing(shards).reasons
        if standing.keys() & self._at_urls.keys():
            return Counter(self.kept_lines(dataset, shards)["reason"].to_pylist())
        return {reason: n for reason, n in standing.items() if reason not in self._everywhere}

    def kept_lines(self, dataset: Dataset, shards: Sequence[Summary]) -> pa.Table:
        """The `row` and `reason` of a partition's outcomes that stand."""
        ledger = dataset.merged_ledger(
            shards, ["reason", *["url", "final_url"] * bool(self._at_urls)]
        )
        reasons = ledger["reason"].to_pylist()
        stands = [reason not in self._everywhere for reason in reasons]
        for line, reason in enumerate(reasons if self._at_urls else ()):
            if stands[line] and (is_lifted := self._at_urls.get(reason)):
                url = parse_location(
                    ledger["final_url"][line].as_py() or ledger["url"][line].as_py()
                )
                stands[line] = not (url and is_lifted(url))
        return ledger.filter(pa.array(stands, pa.bool_()))


def _is_at(hosts: list[str], url: Url) -> bool:
    return applies_to(hosts, url.origin.host)
