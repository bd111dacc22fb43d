"""Open shards in virtual time: how large they get, and whether an eviction could save them."""

from pathlib import Path

import pytest

from flowdc.manager.scheduling.open_shards import OpenShards
from flowdc.manager.scheduling.task import RunningTask
from flowdc.protocol.messages import Progress, Sealed

FULL, STEP = 1_100_000_000, 0.5


def simulate(count, rate, link, *, own_disk=True, machines=0):
    """Tasks fill shards at `rate`. They send them over one link, or one for each of `machines`.

    Returns the longest time that an eviction would have needed, and the sizes of the shards.
    """

    def start(number):
        task = RunningTask("", number, None, 1, False, Path(), None)
        task.address = str(number % max(1, machines))
        task.has_own_disk, task.relays_tar = own_disk, not machines
        return task

    shards, tasks = OpenShards(), list(map(start, range(count)))
    sizes, unsent, longest = [], {}, 0.0
    for now in (step * STEP for step in range(1200)):
        too_large = set(shards.to_seal(tasks))
        room = dict.fromkeys((task.address for task in tasks), link * STEP)
        for task in list(unsent):
            sent = min(unsent[task], room[task.address])
            unsent[task] -= sent
            room[task.address] -= sent
            if not unsent[task]:
                del unsent[task]
                shards.on_ended(task, now)
                tasks[task.number] = start(task.number)
        open_bytes = dict.fromkeys(room, 0)
        for task in tasks:
            size = task.progress.item_bytes if task.progress else 0
            open_bytes[task.address] += size
            if not task.sealed and (task in too_large or size >= FULL):
                task.sealed, unsent[task] = Sealed(size, False), size
                shards.on_sealed(task, now)
                sizes.append(size)
            elif not task.sealed:
                task.progress = Progress({}, size + int(rate * STEP), 0, False, {})
        if now > 300:  # the link has been measured
            longest = max(longest, max(open_bytes.values()) / link)
    return longest, sorted(sizes)


@pytest.mark.parametrize(
    ("count", "rate", "link"),
    [(20, 5e6, 110e6), (100, 2e6, 200e6), (100, 5e6, 110e6), (10, 5e6, 12e6)],
)
def test_all_open_shards_fit_through_the_link_in_time(count, rate, link):
    longest, sizes = simulate(count, rate, link)
    assert 10 < longest < 27
    assert sizes[len(sizes) // 2] > 20 * link / count


@pytest.mark.parametrize(
    "run",
    [{"count": 2}, {"count": 100, "machines": 50}, {"count": 100, "own_disk": False}],
    ids=str,
)
def test_shards_stay_whole_where_nothing_is_at_risk(run):
    assert min(simulate(rate=5e6, link=110e6, **run)[1]) >= FULL
