"""The audit's decisions: which rows to ask again, and which stored items are not their rows'.

A row is a *suspect* if it failed at its host, or if its host gave the same bytes for another URL.
Suspects form groups by host and outcome, and the small groups are pooled by outcome alone.

- A sample of each group is asked again. If no row recovers, the group's outcomes stand.
- If a row recovers, the whole group is asked again, until a whole pass recovers nothing.
- A group in which good rows are known to have been is asked again whole, once.
- A host that has denied many rows and served next to none is asked very slowly at first. It may
  have a low limit, and answer 404 above it.
- A row that fails in a new way is asked once more, as that answer may be the false one.

`review` does no I/O and keeps no progress: it reads that from how many answers each row has. So a
run resumes from the ledgers alone, and an audit ends, as no row gets more than MAX_ANSWERS.
"""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from flowdc.format.audit import AuditCounts
from flowdc.format.outcomes import Reason, Status

MAX_ANSWERS = 10

# All samples together may cost this many requests for each row, or else _LEAST_REQUESTS.
_REQUESTS_PER_ROW, _LEAST_REQUESTS = 0.015, 100
_FEW_SUSPECTS = 250  # rows; so few are all asked, as a sample would save little and might miss one
_LEAST_SAMPLE, _LARGEST_SAMPLE = 3, 1000
_POOLED_BELOW = 8  # rows
_MANY_DENIED, _FEW_SERVED = 50, 10  # rows of one host
_REQUESTS_PER_GROUP = 10  # as many groups stay out of the pools as the budget has this much for
_REQUESTS_PER_HOST = 2  # its robots.txt, and a URL that is known to work

_NOT_A_HOSTS_ANSWER = (Status.INVALID_URL, Status.DISALLOWED, Status.REMOVED, Status.OTHER)
_OUR_OWN = (Reason.OK, Reason.DUPLICATE, Reason.INVALID_BOXES, Reason.EXCEEDS_TASK_DISK)
_DEFERRALS = {r.value for r in Reason if r.status == Status.DEFERRED} - {Reason.UNCHANGED}
AUDITED_REASONS = {
    r.value for r in Reason if r.status not in (*_NOT_A_HOSTS_ANSWER, Status.DEFERRED)
} - set(_OUR_OWN)
_DENIALS = {reason for reason in AUDITED_REASONS if not Reason.named(reason).retryable}

_Key = tuple[str, str]  # a host, and a reason or a digest


class Answer(NamedTuple):
    """One line of a ledger."""

    row: int
    host: str
    url: str
    at: float  # when it came
    reason: str
    digest: str | None = None  # of what the host sent, if that was stored
    attempts: int = 1
    is_old: bool = False  # from before this audit, so the URL may truly have changed since

    @property
    def key(self) -> _Key:
        return self.host, self.digest or self.reason


@dataclass
class Evidence:
    """What tasks, and the reviews of other rows, have found out. `review` adds to it."""

    doubted: set[_Key] = field(default_factory=set)  # failures that good rows have met
    stand_ins: set[str] = field(default_factory=set)  # digests of bytes that are no row's item
    repeated: set[str] = field(default_factory=set)  # digests that a host gave for several URLs


@dataclass
class Review:
    """The audit of these rows has ended once there is nothing `to_ask`."""

    samples: list[int] = field(default_factory=list)  # rows
    requeued: list[int] = field(default_factory=list)  # rows of groups that go back whole
    # The pools' samples that timed out, or whose host never served us: not worth a long wait.
    silent: set[int] = field(default_factory=set)
    slow_hosts: set[str] = field(default_factory=set)  # to be asked very slowly at first
    held: dict[int, str] = field(default_factory=dict)  # by row to ask, its latest stored digest
    withdrawn: list[int] = field(default_factory=list)  # places in `answers` of items that must go
    counts: AuditCounts = field(default_factory=AuditCounts)

    @property
    def to_ask(self) -> list[int]:
        return self.samples + self.requeued


class _Row:
    def __init__(self, lines: list[tuple[int, Answer]]) -> None:
        self.items = {place: answer for place, answer in lines if answer.digest}  # those stored
        self.answers: list[Answer] = []
        self.held: str | None = None
        for _, answer in lines:
            self.held = answer.digest or self.held
            if answer.reason == Reason.UNCHANGED:
                self.answers.append(answer._replace(digest=self.held))
            elif answer.reason not in _DEFERRALS or answer is lines[-1][1]:
                self.answers.append(answer)
        self.first, self.last = self.answers[0], self.answers[-1]
        self.standing = self.last  # until `settle` has chosen
        self.can_be_asked = len(self.answers) < MAX_ANSWERS and self.last.reason not in _DEFERRALS

    def settle(self, stand_ins: set[str], twins: set[str | None]) -> None:
        """An item may be the last copy in the world, so only a proven stand-in makes way.

        Not even that gives way to a failure, if it is among `twins`: some row's true item.
        """
        items = list(self.items.values())
        if sound := [item for item in items if item.digest not in stand_ins]:
            self.standing = sound[0]
        elif items and (self.last.digest or self.held in twins):
            self.standing = items[-1]


def review(
    answers: Sequence[Answer],
    evidence: Evidence,
    rows_in_all: int = 0,
    served: Counter[str] | None = None,
) -> Review:
    """Each row's `answers` are in the order in which they came.

    Rows that are no suspects may be left out, if `rows_in_all` counts them and `served` counts each
    host's items. Those next to a suspect at its host must stay: they show where a streak ends.
    """
    lines: dict[int, list[tuple[int, Answer]]] = defaultdict(list)
    for place, answer in enumerate(answers):
        lines[answer.row].append((place, answer))
    rows = list(map(_Row, lines.values()))
    evidence.repeated |= _repeated_digests(answers)
    evidence.stand_ins |= _disproved_digests(rows, evidence)
    twins = {row.held for row in rows if row.last.reason == Reason.UNCHANGED}
    for row in rows:
        row.settle(evidence.stand_ins, twins)
    served = served or Counter(row.last.host for row in rows if row.items)
    found = _Groups(rows, evidence, served).choose(rows_in_all or len(rows))
    to_ask = set(found.to_ask)
    found.held = {row.last.row: row.held for row in rows if row.held and row.last.row in to_ask}
    found.withdrawn = [
        place for row in rows for place, item in row.items.items() if item is not row.standing
    ]
    found.counts = _count(rows, evidence)
    return found


def _repeated_digests(answers: Iterable[Answer]) -> set[str]:
    first_urls: dict[_Key, str] = {}
    return {a.digest for a in answers if a.digest and first_urls.setdefault(a.key, a.url) != a.url}


def _disproved_digests(rows: list[_Row], evidence: Evidence) -> set[str]:
    """Bytes are a stand-in if two rows that gave them have given items of their own since.

    One row is proof too, if it gave them only just now, and has given its own item twice.
    """
    successors: dict[str, set[str]] = defaultdict(set)
    disproved = set()
    for row in rows:
        if len(row.items) < 2 or not row.held or row.held in evidence.stand_ins:
            continue
        for item in row.items.values():
            if item.digest and item.digest != row.held:
                if row.held not in evidence.repeated:
                    successors[item.digest].add(row.held)
                if row.last.reason == Reason.UNCHANGED and not item.is_old:
                    disproved.add(item.digest)
    return disproved | {digest for digest, own in successors.items() if len(own) > 1}


def _is_suspect(answer: Answer, evidence: Evidence) -> bool:
    digest = answer.digest
    is_repeated = digest in evidence.repeated or digest in evidence.stand_ins
    return is_repeated or answer.reason in AUDITED_REASONS


class _Groups:
    """A group goes by its key, and a pool by no host and its reason, which is `ok` for items."""

    def __init__(self, rows: list[_Row], evidence: Evidence, served: Counter[str]) -> None:
        self._evidence, self._served = evidence, served
        # Every suspect answer counts here, so that a group's share stays while its rows recover.
        self._met: dict[_Key, dict[int, Answer]] = defaultdict(dict)
        self._recovered_at: Counter[_Key] = Counter()  # the latest such answer; a row's first is 1
        self._by_host: dict[str, list[_Row]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: row.last.at):
            self._by_host[row.last.host].append(row)
            self._note(row)

    def choose(self, rows_in_all: int) -> Review:
        budget = max(_LEAST_REQUESTS, _REQUESTS_PER_ROW * rows_in_all)
        group_of = self._pooled(budget)
        met: dict[_Key, list[Answer]] = defaultdict(list)
        passes: Counter[_Key] = Counter()
        for key, group in group_of.items():
            met[group] += self._met[key].values()
            passes[group] = max(passes[group], self._recovered_at[key])
        members: dict[_Key, dict[_Row, int]] = defaultdict(dict)  # with the answers each needs
        for row in itertools.chain.from_iterable(self._by_host.values()):
            if row.standing.key in group_of:
                group = group_of[row.standing.key]
                members[group][row] = max(passes[group], self._answers_needed(row))
        sizes, found = _sample_sizes(met, budget), Review(slow_hosts=self._slow_hosts())
        for group, needs in members.items():
            if behind := [r for r, n in needs.items() if len(r.answers) < n and r.can_be_asked]:
                found.requeued += [row.last.row for row in behind]
                continue
            if min(needs.values()) > 1 and sizes[group] < len(needs):
                continue  # all have been asked again, and a part of another pass would add little
            left = [row for row, n in needs.items() if len(row.answers) == n and row.can_be_asked]
            wanted = min(sizes[group], len(needs)) - (len(needs) - len(left))
            sample = self._sample(group, left, wanted) if wanted > 0 else []
            found.samples += [row.last.row for row in sample]
            if not group[0]:  # a host with many rows at stake gets its whole timeout
                found.silent.update(row.last.row for row in sample if self._is_silent(row.last))
        return found

    def _note(self, row: _Row) -> None:
        evidence = self._evidence
        for number, answer in enumerate(row.answers, 1):
            if _is_suspect(answer, evidence):
                self._met[answer.key].setdefault(answer.row, answer)
            is_item = answer.reason == Reason.OK and answer.digest not in evidence.stand_ins
            for earlier in row.answers[: number - 1]:
                # Bytes that repeat unnoticed are as false when they turn out to be a placeholder.
                is_exposed = answer.reason == Reason.PLACEHOLDER and earlier is row.first
                is_exposed &= earlier.digest in evidence.repeated and number == 2
                if (is_item or is_exposed) and earlier.key != answer.key:
                    self._recovered_at[earlier.key] = max(number, self._recovered_at[earlier.key])
                    if earlier.reason in AUDITED_REASONS:
                        evidence.doubted.add(earlier.key)

    def _slow_hosts(self) -> set[str]:
        return {
            host
            for host, rows in self._by_host.items()
            if self._served[host] < _FEW_SERVED
            and sum(row.first.reason in _DENIALS for row in rows) >= _MANY_DENIED
        }

    def _pooled(self, budget: float) -> dict[_Key, _Key]:
        largest_first = sorted(self._met, key=lambda key: (-len(self._met[key]), key))
        group_of = {}
        for rank, key in enumerate(largest_first):
            answer = next(iter(self._met[key].values()))
            is_large = len(self._met[key]) >= _POOLED_BELOW and rank < budget / _REQUESTS_PER_GROUP
            group_of[key] = key if is_large else ("", "ok" if answer.digest else answer.reason)
        return group_of

    def _answers_needed(self, row: _Row) -> int:
        key, evidence = row.standing.key, self._evidence
        is_stand_in = row.last.reason == Reason.OK and row.last.digest in evidence.stand_ins
        has_changed = len(row.answers) > 1 and row.last.key != row.answers[-2].key
        if is_stand_in or (has_changed and not row.standing.digest):
            return len(row.answers) + 1
        is_doubted = key in evidence.doubted or row.standing.digest in evidence.stand_ins
        # Where rows recover pass after pass, they fail by chance, and one pass may miss the last.
        clean_passes = 1 + (self._recovered_at[key] > 2)
        return max(self._recovered_at[key] + clean_passes, 1 + is_doubted)

    def _sample(self, group: _Key, rows: list[_Row], size: int) -> list[_Row]:
        """Most of it is spread evenly over time, so that no long spell of false answers escapes.

        A short spell shows as a streak, so the rest comes from the longest of those.
        """
        host, left = group[0], set(rows)
        runs = itertools.groupby(self._by_host.get(host, ()), left.__contains__)
        streaks = sorted((list(run) for is_in, run in runs if is_in), key=len, reverse=True)
        likely = (row for streak in streaks for row in _spread(streak, 4))
        chosen = dict.fromkeys(itertools.islice(likely, size // 4))
        return [*chosen, *_spread([r for r in rows if r not in chosen], size - len(chosen))]

    def _is_silent(self, answer: Answer) -> bool:
        reason = Reason.named(answer.reason)
        is_down = reason.retryable and not self._served[answer.host]
        return is_down or reason.status == Status.TIMEOUT


def _spread(rows: list[_Row], size: int) -> list[_Row]:
    """One random row from each of `size` equal stretches."""
    if size >= len(rows):
        return rows
    chance = random.Random(rows[0].last.row)
    edges = (number * len(rows) // size for number in range(size + 1))
    return [rows[chance.randrange(start, end)] for start, end in itertools.pairwise(edges)]


def _sample_sizes(groups: dict[_Key, list[Answer]], budget: float) -> dict[_Key, int]:
    """The budget is divided by the square roots of the sizes. What a group cannot use goes on."""
    if sum(map(len, groups.values())) <= _FEW_SUSPECTS:
        return {key: len(group) for key, group in groups.items()}
    weight_left, sizes = sum(math.sqrt(len(group)) for group in groups.values()), {}
    for key, group in sorted(groups.items(), key=lambda item: (len(item[1]), item[0])):
        hosts, weight = len({answer.host for answer in group}), math.sqrt(len(group))
        cost = fmean(max(1, a.attempts) for a in group) + _REQUESTS_PER_HOST * hosts / len(group)
        share = round(budget * weight / weight_left / cost)
        sizes[key] = min(len(group), _LARGEST_SAMPLE, max(_LEAST_SAMPLE, share))
        budget, weight_left = budget - sizes[key] * cost, weight_left - weight
    return sizes


def _count(rows: list[_Row], evidence: Evidence) -> AuditCounts:
    failed = [row for row in rows if row.first.reason in AUDITED_REASONS]
    stored = [row for row in rows if row.first.digest and _is_suspect(row.first, evidence)]
    return AuditCounts(
        failures=len(failed),
        failures_asked=sum(len(row.answers) > 1 for row in failed),
        recovered=sum(bool(row.standing.digest) for row in failed),
        repeats=len(stored),
        repeats_asked=sum(len(row.answers) > 1 for row in stored),
        stand_ins=sum(row.standing.digest != row.first.digest for row in stored),
    )
