"""The live display, and the file through which other commands see it."""

import contextlib
import sys
from collections import Counter

import pyarrow as pa
import pytest

import flowdc
from flowdc.manager.monitor.display import Display
from flowdc.manager.monitor.snapshot import Snapshot, WorkerState
from flowdc.manager.planned_dataset import planned_dataset
from flowdc.settings import Settings

NO_WORKERS = Snapshot(100, Counter(ok=30, not_found=10), 5000, workers=0)


@pytest.fixture
def output(tmp_path):
    table = pa.table({"url": [f"http://127.0.0.1/{row}.jpg" for row in range(100)]})
    with planned_dataset(table, tmp_path, Settings()) as opened:
        yield opened.writer


def test_a_terminal_shows_the_counts_and_the_whole_explanation(output, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with contextlib.closing(Display(output)) as display:
        list(display.updating(NO_WORKERS))
    screen = capsys.readouterr().err
    assert "40 of 100 rows (40%)" in screen and "10 failed: 10 not_found" in screen
    assert "Waiting for workers: none is connected, so start some." in screen


def test_status_sees_a_run_only_while_it_goes_on(output, capsys):
    relaying = [WorkerState("node\x1b1", relays_tars=True)]
    with contextlib.closing(Display(output)) as display:
        list(
            display.updating(Snapshot(100, Counter(ok=30), 5000, workers=1, worker_states=relaying))
        )
        status = flowdc.status(output.folder)
        assert (status.successes, status.running.done) == (0, 30)
        for text in (str(status), capsys.readouterr().err):
            assert "sends its tars through the manager" in text and "\x1b" not in text
    assert flowdc.status(output.folder).running is None


def test_a_killed_run_is_not_taken_for_a_live_one(tmp_path):
    table = pa.table({"url": ["http://127.0.0.1/a.jpg"]})
    with planned_dataset(table, tmp_path, Settings()) as planned:
        list(Display(planned.writer).updating(NO_WORKERS))
    status = flowdc.status(tmp_path)
    assert status.running is None and "Waiting for workers" in status.bound
