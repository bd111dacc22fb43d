"""A whole run on a machine whose name server fails a name at first."""

import asyncio
import sys
from pathlib import Path

import pytest

import flowdc
from tests.support.machines import Network
from tests.support.origin import Origin
from tests.support.runs import assert_all_photos, download
from tests.worker.http.test_dns import NO_SUCH_NAME, A, NameServer


async def download_behind_flaky_name_server(origin, out):
    def answer(name, kind):
        is_lost = name == "flaky.test" and server.seen[name] == 1
        return "127.0.0.1" if kind == A and not is_lost else NO_SUCH_NAME

    server = NameServer(answer)
    await asyncio.get_running_loop().create_datagram_endpoint(lambda: server, ("127.0.0.1", 53))
    names = ["flaky.test", "steady.test", "other.test"] * 4
    urls = [url.replace("127.0.0.1", names.pop()) for url in origin.photo_urls(12)]
    await asyncio.to_thread(download, urls, out, processes=1)


@pytest.mark.slow
def test_the_audit_asks_the_name_server_again_and_not_our_cache(tmp_path):
    (resolvers := tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    with Network() as network:
        network.hub.run("mount", "--bind", resolvers, "/etc/resolv.conf")
        in_checkout = ["env", f"--chdir={Path(__file__).parents[2]}"]
        network.hub.run(*in_checkout, sys.executable, "-m", __name__, tmp_path / "out")
    assert flowdc.status(tmp_path / "out").audit.recovered == 4
    assert_all_photos(tmp_path / "out", 12)


if __name__ == "__main__":
    with Origin() as photos:
        asyncio.run(download_behind_flaky_name_server(photos, Path(sys.argv[1])))
