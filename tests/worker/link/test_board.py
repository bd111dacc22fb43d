"""Processes take turns at one controller, and go on alone where they cannot."""

import fcntl

import pytest

from flowdc.worker.link import board
from flowdc.worker.link.controller import LinkController, Usage


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "_FOLDER", tmp_path)


def processes_seen(process, now=0.0):
    def report(controller):
        controller.on_report(process, Usage(now, 0, 0, 0, 0, False), [(0.02, "a.org")], [], 0)

    return set(board.take_turn(LinkController(now, 0), report, now).processes)


def test_a_process_meets_those_that_reported_before_it():
    assert processes_seen(1) == {1}
    assert processes_seen(2, now=0.1) == {1, 2}
    assert processes_seen(3, now=60) == {3}


def test_a_damaged_file_is_replaced(tmp_path):
    processes_seen(1)
    next(tmp_path.iterdir()).write_bytes(b"\xff" * 10_000)
    assert processes_seen(2) == {2}
    assert processes_seen(3) == {2, 3}


def test_a_suspended_holder_or_a_missing_folder_stops_nobody(tmp_path):
    processes_seen(1)
    with (path := next(tmp_path.iterdir())).open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert processes_seen(2) == {2}
    path.unlink()
    tmp_path.rmdir()
    assert processes_seen(3) == {3}
