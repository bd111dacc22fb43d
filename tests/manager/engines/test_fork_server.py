import asyncio
import os
import signal
import stat
import sys

import pytest

from flowdc.manager.engines.fork_server import WorkerProcess, start_fork_server
from tests.support.origin import photo, reply
from tests.support.programs import wait_until
from tests.support.runs import assert_all_photos, download, run

pytestmark = pytest.mark.slow


def has_ended(pid):
    return run("ps", "-o", "stat=", "-p", pid).stdout[:1] in ("", "Z")


def test_workers_are_forks_of_one_server_that_downloads_share(origin, tmp_path):
    download(origin.photo_urls(1), tmp_path / "first")
    server = start_fork_server().process

    async def parent_of_worker():
        worker = WorkerProcess(tmp_path / "log")
        parent = run("ps", "-o", "ppid=", "-p", await worker.start()).stdout
        return int(parent), await worker.close(30)

    assert asyncio.run(parent_of_worker()) == (server.pid, 0)
    download(origin.photo_urls(1), tmp_path / "second")
    assert start_fork_server().process is server


def test_a_later_download_follows_a_changed_umask_and_environment(origin, tmp_path, monkeypatch):
    download(origin.photo_urls(1), tmp_path / "first")
    before = os.umask(0o027)
    try:
        download(origin.photo_urls(1), tmp_path / "private")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "private/00000.tar").stat().st_mode) == 0o640

    monkeypatch.setenv("http_proxy", origin.url)
    monkeypatch.setenv("no_proxy", "")
    download(["http://127.1.0.1/photo/0.jpg"], tmp_path / "proxied")
    assert origin.seen["http://127.1.0.1/photo/0.jpg"] == 1


def test_a_run_outlives_the_server_and_the_next_gets_a_new_one(origin, tmp_path):
    async def kill_the_server(writer):
        start_fork_server().process.kill()
        writer.write(reply(200, photo(0), "Connection: close"))

    for name in ("first", "second"):
        origin.answers["/photo/0.jpg"] = [kill_the_server]
        download(origin.photo_urls(4), tmp_path / name, processes=1)
        assert_all_photos(tmp_path / name, 4)
    assert origin.seen["/photo/0.jpg"] == 2


def test_a_server_that_hangs_holds_up_neither_a_kill_nor_the_next_worker(tmp_path):
    async def scenario():
        running, starting, later = (WorkerProcess(tmp_path / "log") for _ in range(3))
        pid = await running.start()
        start_fork_server().process.send_signal(signal.SIGSTOP)
        os.kill(pid, signal.SIGSTOP)
        assert await running.close() == -signal.SIGKILL
        assert has_ended(pid)
        start = asyncio.create_task(starting.start())
        assert not (await asyncio.wait([start], timeout=0.2))[0]
        starting.kill()
        await start
        assert [message async for message in starting.messages()] == []
        assert await starting.close() == -signal.SIGKILL
        await later.start()
        assert await later.close(30) == 0

    asyncio.run(scenario())


def test_an_idle_server_ends_and_is_replaced(origin, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from flowdc.worker.process import forking\nforking._IDLE_SECONDS = 0.05\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert start_fork_server().process.wait(60) == 0
    assert list(download(origin.photo_urls(1), tmp_path / "out").reason) == ["ok"]


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_script_needs_no_main_guard_and_leaves_no_server(origin, tmp_path, ending):
    (tmp_path / "script.py").write_text(
        "import os, flowdc, pyarrow\n"
        "from flowdc.manager.engines.fork_server import start_fork_server\n"
        f"table = pyarrow.table({{'url': {origin.photo_urls(2)}}})\n"
        "flowdc.download(table, 'out', allow_private=True, quiet=True)\n"
        f"print(start_fork_server().process.pid, flush=True)\n{ending}\n"
    )
    server = int(run(sys.executable, "script.py", cwd=tmp_path).stdout)
    assert_all_photos(tmp_path / "out", 2)
    wait_until(lambda: has_ended(server), 5)
