import asyncio
import socket
import threading
import time

from flowdc.format.outcomes import Rejected
from flowdc.worker.http.dns import Resolver

PUBLIC = "93.184.215.14"


def resolve(lookup, *rounds):
    """The last round's answers. The names of a round are asked for at once."""

    async def ask(resolver, name):
        try:
            return await resolver.permitted(name)
        except Rejected as rejection:
            return rejection.reason

    async def main():
        resolver = Resolver(False, lookup)
        for names in rounds:
            answers = await asyncio.gather(*(ask(resolver, name) for name in names))
        await resolver.close()
        return answers

    return asyncio.run(main())


def scripted(*answers):
    def lookup(name):
        lookup.calls += 1
        answer = answers[min(lookup.calls, len(answers)) - 1]
        if isinstance(answer, int):
            raise socket.gaierror(answer, "scripted")
        return answer

    lookup.calls = 0
    return lookup


def test_one_lookup_serves_all_who_ask_now_and_later():
    lookup = scripted([PUBLIC])
    assert resolve(lookup, ["a"] * 50, ["a"]) == [[PUBLIC]]
    assert lookup.calls == 1


def test_a_temporary_failure_is_retried():
    assert resolve(scripted(socket.EAI_AGAIN, [PUBLIC]), ["a"]) == [[PUBLIC]]
    assert resolve(scripted(socket.EAI_AGAIN), ["a"]) == ["dns_failure"]


def test_an_unknown_name_is_asked_for_once():
    lookup = scripted(socket.EAI_NONAME)
    assert resolve(lookup, ["a"], ["a"]) == ["unknown_host"]
    assert lookup.calls == 1


def test_only_permitted_addresses_are_given_out():
    assert resolve(scripted(["10.0.0.1", PUBLIC]), ["a"]) == [[PUBLIC]]
    assert resolve(scripted(["10.0.0.1"]), ["a"]) == ["private_address"]


def test_few_lookups_run_at_once():
    threads = set()

    def lookup(name):
        threads.add(threading.get_ident())
        time.sleep(0.01)
        return [PUBLIC]

    assert resolve(lookup, [f"host{n}" for n in range(300)]) == [[PUBLIC]] * 300
    assert 1 < len(threads) <= 32
