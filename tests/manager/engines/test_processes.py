import asyncio
from dataclasses import dataclass

from flowdc.manager.engines.processes import PythonProcess
from flowdc.protocol.codec import Codec

ECHO = """
from flowdc.protocol.codec import parent_socket

def main():
    print("stray", flush=True)
    parent = parent_socket()
    parent.sendall(parent.recv(100))
"""


@dataclass
class Ping:
    number: int


def test_what_a_process_prints_is_no_message(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(ECHO)
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async def talk():
        process = PythonProcess("echo", tmp_path / "log", Codec(Ping), Codec(Ping))
        process.send(Ping(1))
        await process.start()
        return [message async for message in process.messages()], await process.close(30)

    assert asyncio.run(talk()) == ([Ping(1)], 0)
    assert (tmp_path / "log").read_text() == "Welcome\nstray\n"
