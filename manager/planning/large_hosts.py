"""The hosts that have enough of the dataset's rows to be worth a request for their tdmrep.json.

Most hosts of a web manifest have one row. Asking them all would add half again to its requests.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.manager.dataset.plan import Plan

ENOUGH_ROWS = 50  # so the file adds at most 2% to a host's requests
_ENOUGH_SHARE = 0.1  # of a small dataset, to which that adds ten requests at most


def hosts_with_enough_rows(names: pa.Array, rows: NDArray[np.int64]) -> list[str]:
    return list(filter(None, names.filter(pa.array(rows >= ENOUGH_ROWS)).to_pylist()))


def large_hosts(plan: Plan) -> frozenset[str]:
    enough = min(ENOUGH_ROWS, max(2, _ENOUGH_SHARE * plan.rows))
    largest = (host for host, rows in plan.largest_hosts if rows >= enough)
    return frozenset([*plan.large_hosts, *largest])
