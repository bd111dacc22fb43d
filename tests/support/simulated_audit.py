"""The manager's audit in the simulator: the real decisions, on outcomes that are kept in memory."""

from collections import Counter, defaultdict
from dataclasses import replace

from flowdc.format.outcomes import Reason
from flowdc.manager.stages.suspects import Answer, Evidence, review
from flowdc.parc import Learned
from flowdc.protocol.leases import KnownHost


class Audit:
    def __init__(self):
        self._answers, self._evidence, self._learned = [], Evidence(), {}
        self.withdrawn, self._accused = set(), defaultdict(set)

    def on_outcome(self, job, reason, digest, now):
        url, host = str(job.first_url), job.first_url.origin.host
        self._answers.append(Answer(job.position, host, url, now, reason, digest, job.attempts))
        for kind, value in job.findings or ():
            if kind == "doubted":
                self._evidence.doubted.add((host, value))
            else:
                self._evidence.stand_ins.add(value)
                self._accused[job.position].add(value)

    def seal(self, rows, spec):
        """As a task does with its shard. Returns the rows that lose their outcome, and a spec."""
        lines = {answer.row: answer for answer in self._answers if answer.row in rows}
        accused = {digest for row in lines for digest in self._accused.pop(row, ())}
        counts = Counter(answer.digest for answer in lines.values())
        leaving = [a for a in lines.values() if a.digest in accused and counts[a.digest] == 1]
        if len(leaving) == len(lines):
            return [], spec
        self._answers = [answer for answer in self._answers if answer not in leaving]
        repeated = dict.fromkeys(self._evidence.stand_ins) | spec.repeated
        return [answer.row for answer in leaving], replace(spec, repeated=repeated)

    def on_summary(self, hosts):
        for host, record in hosts.items():
            if "learned" in record:
                self._learned[host] = Learned(**record["learned"])

    def next_task(self, spec):
        """The rows to ask again, and their task's spec."""
        found = review(self._answers, self._evidence)
        self.withdrawn = set(found.withdrawn)
        suspect = self._evidence.repeated | self._evidence.stand_ins
        canaries = {a.host: a.url for a in self._answers if a.digest and a.digest not in suspect}
        answers = Counter(answer.row for answer in self._answers)
        return sorted(found.to_ask), replace(
            spec,
            is_audit=True,
            earlier_audits=min((answers[row] - 1 for row in found.to_ask), default=0),
            held=found.held,
            repeated={a.digest: canaries.get(a.host) for a in self._answers if a.digest in suspect},
            stand_ins=sorted(self._evidence.stand_ins),
            known_hosts={
                host: KnownHost(
                    canaries.get(host),
                    learned=self._learned.get(host),
                    starts_slowly=host in found.slow_hosts,
                )
                for host in canaries.keys() | found.slow_hosts
            },
        )

    def standing(self):
        """Each row's answer. As in a dataset, an item outranks a later failure."""
        answers = {}
        for place, answer in enumerate(self._answers):
            has_item = answer.row in answers and answers[answer.row].reason is Reason.OK
            if place not in self.withdrawn and not has_item:
                answers[answer.row] = answer
        return answers.values()
