"""Hosts with several faults at once. MIXTURES=1500 runs as many as a release should see.

Seed 1196 fails: its host gives a stand-in to only one row, and nothing tells that from an item.
"""

import os

import pytest

from tests.support.mixtures import LOOK_FINAL, run_mixture
from tests.support.model_hosts import Host
from tests.support.simulator import Run

# In these, a limit, dead rows and chance all wear the same disguise, or tasks hand on a stand-in.
HARD = [93, 98, 120, 144, 152, 175, 192, 254, 381, 1094, 1364, 1659, 1686, 1868, 1889]
HARD += [3077, 3467]  # a low limit that answers like a dead link, from the first requests on


@pytest.mark.slow
@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("MIXTURES", "20"))), *HARD}))
def test_no_good_row_is_lost_and_no_false_one_stored(seed):
    run = run_mixture(seed)
    assert (run.lost, run.false_items) == (0, 0)


@pytest.mark.parametrize("denial", LOOK_FINAL)
def test_the_slow_audit_of_a_host_that_serves_nothing_soon_speeds_up(denial):
    host = Host(private=1, private_signal=denial)
    assert Run(host, 600, audits=True).now < Run(host, 600).now + 45
