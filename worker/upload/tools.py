"""Storage that is reached through its own command-line tool."""

import itertools
import re
import shutil
from pathlib import Path

from flowdc.errors import InputError
from flowdc.worker.upload.destination import Listing, RemoteFolder
from flowdc.worker.upload.program import run_tool


def _parse(pattern: str, url: str, form: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, url.rstrip("/")):
        return match
    raise InputError(f"--upload {url} cannot be used. Write it as {form}.")


def _sizes(pattern: str, output: str) -> Listing:
    """The files in a tool's output, from a pattern for one line with the groups size and name."""
    lines = (re.fullmatch(pattern, line) for line in output.splitlines())
    return {line["name"]: int(line["size"]) for line in lines if line}


class RcloneFolder(RemoteFolder):
    """rclone compares size and checksum after each copy, where the remote has checksums."""

    _COPY = ("rclone", "copyto", "--ignore-times", "--error-on-no-transfer")

    def __init__(self, url: str, retries: int) -> None:
        super().__init__(url, retries)
        # A relative path would lead into a task's sandbox, which is deleted.
        form = "rclone:REMOTE:PATH, or rclone:/PATH for a disk that all machines share"
        self._folder = _parse(r"rclone:(/.+|[\w.+@][\w.+@ -]*:(?!//).*)", url, form)[1]

    def put_once(self, path: Path, name: str) -> None:
        command = [*self._COPY, "--retries=1", str(path.absolute()), self._address(name)]
        run_tool(command, f"{self.url}/{name}", sends=path)

    def listing(self, only: str = "") -> Listing:
        command = ["rclone", "lsf", "--files-only", "--format=sp", self._address(only)]
        output = run_tool(command, self.url, harmless=["directory not found"])
        return _sizes(r"(?P<size>\d+);(?P<name>.+)", output)

    def get(self, name: str, path: Path) -> None:
        run_tool([*self._COPY, self._address(name), str(path.absolute())], self.url)

    def remove(self, name: str) -> None:
        run_tool(["rclone", "deletefile", self._address(name)], self.url)

    def _address(self, name: str) -> str:
        return self._folder + name if self._folder.endswith(":") else f"{self._folder}/{name}"


class GoogleFolder(RemoteFolder):
    """`gcloud storage` and gsutil take the same arguments here, and both check what they copy."""

    def __init__(self, url: str, retries: int) -> None:
        super().__init__(url, retries)
        _parse(r"gs://[\w.-]+(/[^*\[\]#]+)?", url, "gs://BUCKET/PREFIX, without wildcards")
        only_gsutil = shutil.which("gsutil") and not shutil.which("gcloud")
        self._tool = ["gsutil"] if only_gsutil else ["gcloud", "storage"]

    def put_once(self, path: Path, name: str) -> None:
        url = f"{self.url}/{name}"
        run_tool([*self._tool, "cp", str(path.absolute()), url], url, sends=path)

    def listing(self, only: str = "") -> Listing:
        command = [*self._tool, "ls", "-l", f"{self.url}/{only}"]
        output = run_tool(command, self.url, harmless=["matched no objects"])
        return _sizes(rf"\s*(?P<size>\d+)\s+\S+\s+{re.escape(self.url)}/(?P<name>[^/]+)", output)

    def get(self, name: str, path: Path) -> None:
        run_tool([*self._tool, "cp", f"{self.url}/{name}", str(path.absolute())], self.url)

    def remove(self, name: str) -> None:
        run_tool([*self._tool, "rm", f"{self.url}/{name}"], self.url)


class IrodsFolder(RemoteFolder):
    """iRODS, as at CyVerse, through gocmd. Its short flags differ between releases."""

    # Older releases indent each file's name. Newer ones draw a table with a column of types.
    _FILE_LINE = re.compile(r"  (?!C- )(\S.*)|\| data-object +\| (.*?) +\|.*")

    def __init__(self, url: str, retries: int) -> None:
        super().__init__(url, retries)
        self._folder = "/" + _parse(r"irods:///?([^/@:]+/.+)", url, "irods://ZONE/PATH")[1]

    def create(self) -> None:
        run_tool(["gocmd", "mkdir", "--parents", self._folder], self.url)

    def put_once(self, path: Path, name: str) -> None:
        put = ["gocmd", "put", "--force", "--verify_checksum"]
        command = [*put, str(path.absolute()), f"{self._folder}/{name}"]
        run_tool(command, f"{self.url}/{name}", sends=path)

    def listing(self, only: str = "") -> Listing:
        command = ["gocmd", "ls", f"{self._folder}/{only}".rstrip("/")]
        output = run_tool(command, self.url, harmless=["is not found"])
        if only:
            return {only: None} if output.strip() else {}
        lines = map(self._FILE_LINE.fullmatch, output.splitlines())
        return {line[1] or line[2]: None for line in lines if line}

    def get(self, name: str, path: Path) -> None:
        command = ["gocmd", "get", "--force", f"{self._folder}/{name}", str(path.absolute())]
        run_tool(command, self.url)

    def remove(self, name: str) -> None:
        run_tool(["gocmd", "rm", "--force", f"{self._folder}/{name}"], self.url)


class SshFolder(RemoteFolder):
    """scp copies, and sftp does the rest, so that the account needs no shell."""

    # An older scp hands the path to the remote shell, so only plain characters may be in it.
    _URL = r"scp://((?:\w[\w.-]*@)?\w[\w.-]*)(?::(\d+))?(/~(?=/))?(/[\w./+=,@-]+)"

    def __init__(self, url: str, retries: int) -> None:
        super().__init__(url, retries)
        form = "scp://[USER@]HOST[:PORT]/PATH, with no spaces or shell characters"
        self._host, port, in_home, path = _parse(self._URL, url, form).groups()
        self._folder = f".{path}" if in_home else path
        self._options = ["-o", "BatchMode=yes", *(["-P", port] if port else [])]

    def create(self) -> None:
        # sftp makes one level at a time; the dash lets it go on past those that exist.
        steps = itertools.accumulate(self._folder.split("/"), "{}/{}".format)
        self._sftp(*(f"-mkdir {step}" for step in steps if step))

    def put_once(self, path: Path, name: str) -> None:
        # scp writes in place, and nobody should meet half a file under its final name.
        target = f"{self._folder}/{name}"
        command = ["scp", *self._options, str(path.absolute()), f"{self._host}:{target}.partial"]
        run_tool(command, f"{self.url}/{name}", sends=path)
        self._sftp(f"rename {target}.partial {target}")

    def listing(self, only: str = "") -> Listing:
        output = self._sftp(f"ls -lan {self._folder}/{only}", harmless=('" not found',))
        return _sizes(r"-(?:\S+\s+){4}(?P<size>\d+)\s+(?:\S+\s+){3}(?:\S*/)?(?P<name>.+)", output)

    def get(self, name: str, path: Path) -> None:
        source = f"{self._host}:{self._folder}/{name}"
        run_tool(["scp", *self._options, source, str(path.absolute())], self.url)

    def remove(self, name: str) -> None:
        self._sftp(f"rm {self._folder}/{name}")

    def _sftp(self, *commands: str, harmless: tuple[str, ...] = ()) -> str:
        command = ["sftp", *self._options, "-b", "-", self._host]
        return run_tool(command, self.url, script="\n".join(commands) + "\n", harmless=harmless)
