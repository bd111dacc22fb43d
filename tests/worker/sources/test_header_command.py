"""--header-command, against a host whose tokens expire."""

import shlex
import sys

import pytest

import flowdc
from tests.support.origin import Origin, redirect, reply
from tests.support.runs import LOCAL, LOCAL_WORKERS, Site, assert_all_photos, download

# Prints the host's current token, and counts its runs.
_SCRIPT = """
import pathlib, sys
folder = pathlib.Path(sys.argv[1])
with open(folder / "runs", "a") as runs:
    runs.write(".")
print("s3cret-" + (folder / "current").read_text())
"""


class Vault:
    """Each token is good for `uses` photos."""

    def __init__(self, origin, folder, uses, closed=()):
        self._folder, self._served = folder, 0
        (folder / "current").write_text("0")
        self.option = f"{origin.host}={shlex.join([sys.executable, '-c', _SCRIPT, str(folder)])}"

        def refusal(request):
            if "/photo/" not in request.target:
                return None
            token = request.headers.get("authorization")
            name = request.target.split("/")[-1].removesuffix(".jpg")
            if token != f"Bearer s3cret-{self._served // uses}" or name in closed:
                return reply(401)
            self._served += 1
            if self._served % uses == 0:
                (folder / "next").write_text(str(self._served // uses))
                (folder / "next").replace(folder / "current")
            return None

        origin.answer_to = refusal

    @property
    def runs(self):
        return len((self._folder / "runs").read_text())


@pytest.mark.parametrize("command", [LOCAL, LOCAL_WORKERS], ids=["local", "taskvine"])
def test_each_expiry_costs_one_run_and_no_token_reaches_a_disk(origin, tmp_path, command):
    vault = Vault(origin, tmp_path, uses=25)
    with Site(tmp_path, origin.photo_urls(90)) as site:
        process = site.finish(command, "--header-command", vault.option, "--chunk-size", 30, "-v")
    assert_all_photos(site.out, 90)
    assert vault.runs == 4 and "s3cret" not in process.output
    assert not [p for p in site.out.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]
    with pytest.raises(flowdc.InputError, match="needs --header-command"):
        flowdc.resume(site.out)


def test_rows_that_no_token_opens_fail_without_a_run_each(origin, tmp_path):
    vault = Vault(origin, tmp_path, uses=1000, closed=set(map(str, range(5, 60, 4))))
    ledger = download(origin.photo_urls(60), tmp_path / "out", header_command=[vault.option])
    assert list(ledger.row[ledger.reason != "ok"]) == list(range(5, 60, 4))
    assert vault.runs < 14


@pytest.mark.parametrize(
    ("script", "words"), [("exit(3)", "status 3"), ("print('a b\\nc')", "printed neither")]
)
def test_a_failing_command_blames_no_row(origin, tmp_path, script, words):
    option = f"{origin.host}={shlex.join([sys.executable, '-c', script])}"
    ledger = download(origin.photo_urls(5), tmp_path, header_command=[option])
    assert set(ledger.status) == {"deferred"} and not origin.requests
    assert words in ledger.error_message[0]
    download(origin.photo_urls(5), tmp_path)
    assert_all_photos(tmp_path, 5)


def test_no_shell_is_used_and_the_token_stays_with_its_host(origin, tmp_path):
    with Origin() as other:
        origin.answers["/a.jpg"] = [redirect(f"{other.url}/photo/0.jpg")]
        option = f"{origin.host}=echo X-Key: $HOME;true"
        download([f"{origin.url}/a.jpg"], tmp_path / "out", header_command=[option])
    assert origin.requests[-1].headers["x-key"] == "$HOME;true"
    assert "x-key" not in other.photo_requests()[0].headers
    with pytest.raises(flowdc.InputError, match="No shell is used"):
        download([origin.url], tmp_path / "other", header_command=["a.example=TOKEN=1 env"])
