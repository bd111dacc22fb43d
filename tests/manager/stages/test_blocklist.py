import hashlib

import pytest

from flowdc.manager.removal import remove
from tests.support.living import assert_holds, fetch, photo_rows
from tests.support.origin import photo
from tests.support.programs import need_module, need_program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("engine", ["local", "taskvine"])
def test_every_task_obeys_a_list_that_a_worker_is_sent_once(origin, tmp_path, engine):
    options = {"chunk_size": 2}
    if engine == "taskvine":
        need_module("ndcctools"), need_program("vine_worker")
    rows, out = photo_rows(origin, range(8)), tmp_path / "out"
    fetch(rows[:2], out, **options)
    bodies = [photo(3), photo(6), *(b"%d" % n for n in range(20_000))]
    remove(out, sha256=[hashlib.sha256(body).hexdigest() for body in bodies], quiet=True)
    if engine == "taskvine":
        options |= {"engine": engine, "local_workers": 1, "port": 0}
    assert fetch(rows, out, update=True, **options).reasons == {"taken_down": 2}
    assert_holds(out, [row for n, row in enumerate(rows) if n not in (3, 6)])
    if engine == "taskvine":
        log = (out / ".flowdc/vine-run-info/most-recent/vine-logs/transactions").read_text()
        sent = [line for line in log.splitlines() if " TRANSFER INPUT " in line]
        assert sum(f" {36 * len(bodies)} " in line for line in sent) == 1
