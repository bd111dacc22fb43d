"""Hosts with several faults at once. MIXTURES=1500 runs as many as a release should see."""

import os

import pytest

from tests.support.mixtures import run_mixture

# In these, a limit, dead rows and chance all wear the same disguise, or tasks hand on a stand-in.
HARD = [93, 98, 120, 144, 152, 175, 192, 254, 381, 1094, 1364, 1659, 1686, 1868, 1889]
HARD += [3077, 3467]  # a low limit that answers like a dead link, from the first requests on


@pytest.mark.slow
@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("MIXTURES", "20"))), *HARD}))
def test_no_good_row_is_lost_and_no_false_one_stored(seed):
    run = run_mixture(seed)
    assert (run.lost, run.false_items) == (0, 0)
