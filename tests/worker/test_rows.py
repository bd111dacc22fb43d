import asyncio
from unittest.mock import Mock

import pytest

from flowdc.format.outcomes import Reason, Rejected
from flowdc.urls import parse_url
from flowdc.worker.hosts.job import Job
from flowdc.worker.rows import MAX_INTERNAL_ERRORS, Rows

RAISED = Rejected(Reason.INTERNAL_ERROR, "AttributeError")


@pytest.mark.parametrize(
    ("stored", "raised", "recorded"), [(0, 3, 3), (0, MAX_INTERNAL_ERRORS, 0), (1, 50, 50)]
)
def test_many_exceptions_before_any_item_are_the_workers_fault(stored, raised, recorded):
    async def run():
        rows = Rows(writer := Mock(), stored + raised, Mock())
        job = Job(url=parse_url("http://example.org/"))
        for _ in range(stored):
            rows.add_success(job, Mock())
        for _ in range(raised):
            rows.add_failure(job, RAISED)
        rows.tick()
        return writer.add_failure.call_count, rows.ended.exception()

    count, error = asyncio.run(run())
    assert (count, error is None) == (recorded, bool(recorded))
