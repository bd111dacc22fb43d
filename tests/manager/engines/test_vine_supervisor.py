import asyncio
import socket

import pytest

from flowdc.manager.engines import credentials, vine_supervisor
from flowdc.manager.engines import vine_messages as vine
from tests.support.runs import need_taskvine


@pytest.mark.slow
def test_a_connection_that_says_nothing_does_not_hang_the_run(tmp_path, monkeypatch):
    need_taskvine()
    monkeypatch.setattr(vine_supervisor, "_MARGIN", -3.5)
    password = str(credentials.password_file(None, tmp_path))
    tls = [str(path) for path in credentials.key_and_certificate(tmp_path)]
    setup = vine.Setup([0], str(tmp_path / "info"), password, tls, 1, 0, __file__)
    task = vine.Submission("t", "{}", __file__, {}, None, "true", None, None, None, 1, 100, 1)
    notices = []

    async def scenario():
        supervisor = vine_supervisor.VineSupervisor(tmp_path / "log", notices.append)
        port, _ = await supervisor.start(setup)
        watching, messages = asyncio.create_task(supervisor.watch()), supervisor.messages()
        try:
            supervisor.send(task)
            with socket.create_connection(("127.0.0.1", port)):
                while not isinstance(ended := await anext(messages), vine.Ended):
                    pass
            assert ended == vine.Ended("t", "forsaken", 0)
            assert isinstance(await anext(messages), vine.ClusterStats)
            socket.create_connection(("127.0.0.1", port)).close()
        finally:
            watching.cancel()
            await supervisor.close()

    asyncio.run(asyncio.wait_for(scenario(), 60))
    assert "restarted" in notices[0]
