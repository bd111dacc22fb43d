"""Runs each --header-command for the tasks. Its output stays in memory."""

import asyncio
import contextlib
import re
from collections.abc import Callable

from flowdc.background import spawn
from flowdc.protocol.tokens import Token, WantToken
from flowdc.settings import Settings
from flowdc.settings.sources import parse_header_command

_TIMEOUT = 120.0  # seconds for one run of a command
_PAUSES = (1, 2, 4, 8)  # seconds between the tries of a command that has worked before
_HEADER = re.compile(r"([A-Za-z][A-Za-z0-9_-]*): +([ -~]+)")
_TOKEN = re.compile(r"([A-Za-z]+ )?[!#-~]+")  # with its scheme, or without


class _Failed(Exception):
    """Its words never quote the command's output."""


class TokenSource:
    """Tasks that ask while a command runs share its answer, and later ones get the latest token."""

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._commands = dict(map(parse_header_command, settings.header_command))
        self._tokens = {pattern: Token(pattern) for pattern in self._commands}
        self._waiting: dict[str, list[Callable[[Token], None]]] = {}
        self._max_wait, self._notify = settings.max_wait, notify

    def on_want(self, want: WantToken, answer: Callable[[Token], None]) -> None:
        token = self._tokens[want.pattern]
        if want.pattern in self._waiting:
            self._waiting[want.pattern].append(answer)
        elif token.number > want.refused or token.problem:
            answer(token)
        else:
            self._waiting[want.pattern] = [answer]
            spawn(self._renew(token, want.has_expired))

    async def _renew(self, old: Token, must_differ: bool) -> None:
        pattern = old.pattern
        pauses = [pause for pause in _PAUSES if old.number and 2 * pause <= self._max_wait]
        while True:
            try:
                headers = _headers_in(await _output_of(self._commands[pattern]))
                if must_differ and headers == old.headers:
                    raise _Failed("printed the token that has expired")
                token = Token(pattern, old.number + (headers != old.headers), headers)
            except _Failed as failure:
                if pauses:
                    await asyncio.sleep(pauses.pop(0))
                    continue
                token = Token(pattern, problem=f"the --header-command for {pattern} {failure}")
                self._notify(f"No token: {token.problem}. Mend that, and run again.")
            break
        self._tokens[pattern] = token
        for answer in self._waiting.pop(pattern):
            answer(token)


async def _output_of(words: list[str]) -> str:
    """What the command says on stderr goes to the user's terminal, and into no log."""
    try:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
    except OSError as error:
        raise _Failed(f"could not be started ({error.strerror})") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _TIMEOUT)
    except TimeoutError:
        raise _Failed(f"did not end in {_TIMEOUT:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise _Failed(f"ended with status {process.returncode}")
    return output.decode(errors="replace")


def _headers_in(output: str) -> dict[str, str]:
    lines = [line.strip() for line in output.strip().splitlines()]
    headers = [match for line in lines if (match := _HEADER.fullmatch(line))]
    if lines and len(headers) == len(lines):
        return {match[1]: match[2] for match in headers}
    if len(lines) == 1 and (match := _TOKEN.fullmatch(lines[0])):
        return {"Authorization": lines[0] if match[1] else f"Bearer {lines[0]}"}
    raise _Failed("printed neither one token nor lines of NAME: VALUE")
