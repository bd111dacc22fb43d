"""The audit's decisions, against hosts that are plain functions."""

import itertools
import random
from collections import Counter

import pytest

from flowdc.manager.stages.suspects import MAX_ANSWERS, Answer, Evidence, review


class Audited:
    """`host(row, n)` is a row's n-th answer: a reason, or "=BYTES" for an item."""

    def __init__(self, rows, host, *, evidence=None, name=lambda row: "a", old=False):
        evidence, clock = evidence or Evidence(), itertools.count()
        answers, self.asked, to_ask, held = [], Counter(), range(rows), {}
        while to_ask:
            for row in to_ask:
                self.asked[row] += 1
                said = host(row, self.asked[row])
                reason, digest = ("ok", said) if said.startswith("=") else (said, None)
                if digest and digest == held.get(row):
                    reason, digest = "unchanged", None
                is_old = old and self.asked[row] == 1
                answers.append(
                    Answer(row, name(row), str(row), next(clock), reason, digest, 1, is_old)
                )
            self.last = review(answers, evidence)
            to_ask, held = self.last.to_ask, self.last.held
        gone = set(self.last.withdrawn)
        kept = [a for place, a in enumerate(answers) if a.digest and place not in gone]
        self.items = {answer.row: answer.digest for answer in kept}
        assert len(self.items) == len(kept), "a row has two items"
        self.extra = self.asked.total() - rows


def own(rows):
    return {row: f"={row}" for row in rows}


@pytest.mark.parametrize("hosts", [1, 40, 3000])
def test_true_failures_cost_a_small_sample(hosts):
    def host(row, n):
        return ["not_found", "forbidden", f"={row}"][row % 3]

    audit = Audited(12_000, host, name=lambda row: str(row // 3 % hosts))
    assert 50 <= audit.extra <= 0.016 * 12_000
    assert audit.last.counts.sentences() == [
        f"Asked {audit.extra} of 8,000 failures again; none recovered."
    ]


@pytest.mark.parametrize("seed", range(10))
def test_a_short_spell_is_found_among_many_true_failures(seed):
    chance = random.Random(seed)
    gone, start = set(chance.sample(range(6000), 1800)), chance.randrange(5900)

    def host(row, n):
        return "not_found" if row in gone or (n == 1 and 0 <= row - start < 20) else f"={row}"

    assert Audited(6000, host).items == own(set(range(6000)) - gone)


def test_a_group_goes_back_until_a_whole_pass_recovers_nothing():
    needs = dict.fromkeys(range(0, 1000, 10), 2) | {501: 3, 502: 4}
    audit = Audited(1000, lambda row, n: f"={row}" if n >= needs.get(row, 99) else "not_found")
    assert audit.items == own(needs)


def test_a_doubted_group_goes_back_whole_once():
    evidence = Evidence(doubted={("a", "forbidden")})
    audit = Audited(3000, lambda row, n: "forbidden", evidence=evidence)
    assert min(audit.asked.values()) == 2 and audit.extra <= 3100


def test_one_recovery_sends_a_pool_of_small_hosts_back():
    def host(row, n):
        return f"={row}" if n > 1 and row % 4 == 0 else "connect_failed"

    assert Audited(2000, host, name=str).items == own(range(0, 2000, 4))


def test_an_audit_ends_although_every_pass_recovers_a_row():
    audit = Audited(50, lambda row, n: f"={row}" if n > row else "not_found")
    assert max(audit.asked.values()) == MAX_ANSWERS


@pytest.mark.parametrize("old", [False, True])
def test_stand_ins_make_way_for_items_and_failures_while_twins_stay(old):
    def host(row, n):
        if n == 1 and 100 <= row < 400:
            return "=busy"
        return "not_found" if row % 10 == 0 else "=twin" if row % 10 == 1 else f"={row}"

    assert Audited(1000, host, old=old).items == {
        row: host(row, 2) for row in range(1000) if row % 10
    }


def test_the_only_copy_of_a_stand_in_is_asked_again():
    def host(row, n):
        return f"={row}" if row != 7 else "=gone" if n == 1 else "placeholder"

    audit = Audited(20, host, evidence=Evidence(stand_ins={"=gone"}))
    assert audit.items == own(set(range(20)) - {7})
    assert audit.last.counts.stand_ins == 1


@pytest.mark.parametrize("now", ["not_found", "placeholder", "banned", "=unavailable"])
@pytest.mark.parametrize("dead", [1, 3, 6])
def test_an_old_twin_stays_whatever_its_url_gives_now(now, dead):
    audit = Audited(6, lambda row, n: now if n > 1 and row < dead else "=twin", old=True)
    assert audit.items == dict.fromkeys(range(6), "=twin")


def test_a_twin_stays_when_the_audit_itself_meets_a_stand_in():
    audit = Audited(6, lambda row, n: "=busy" if (row, n) == (0, 2) else "=twin")
    assert audit.items == dict.fromkeys(range(6), "=twin")


def test_only_samples_of_silent_hosts_are_not_worth_waiting_for():
    lines = [("dead", "connect_failed"), ("alive", "server_error"), ("alive", "no_answer")]
    answers = [Answer(row, host, str(row), row, reason) for row, (host, reason) in enumerate(lines)]
    answers.append(Answer(3, "alive", "3", 3, "ok", "=3"))
    assert review(answers, Evidence()).silent == {0, 2}
    assert review(answers, Evidence(doubted={("dead", "connect_failed")})).silent == {2}
    many = [Answer(row, "large", str(row), row, "no_answer") for row in range(4, 30)]
    assert review(answers + many, Evidence()).silent == {0, 2}
