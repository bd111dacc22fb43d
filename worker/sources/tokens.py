"""A task's side of --header-command: the current tokens, and asking the manager for new ones."""

import asyncio
from collections import Counter
from collections.abc import Callable

from flowdc.format.outcomes import Reason, Rejected
from flowdc.protocol.tokens import Token, WantToken
from flowdc.settings import Settings
from flowdc.settings.hosts import host_matches
from flowdc.settings.sources import parse_header_command
from flowdc.urls import Origin

_NO_CHANNEL = "--header-command needs the manager's second port, which this worker cannot reach"
_MAX_IN_VAIN = 3  # tokens in a row that are refused, for one row or for all


class Renewed(Exception):
    """There are new credentials. The request goes back into its queue, to be paced like any."""


class Tokens:
    def __init__(self, settings: Settings, send: Callable[[WantToken], None] | None) -> None:
        """`send` leads to the manager, if that can answer."""
        patterns = [parse_header_command(text).pattern for text in settings.header_command]
        self._tokens = {pattern: Token(pattern) for pattern in reversed(patterns)}
        self._arrivals: dict[str, asyncio.Event] = {}
        self._since_served: Counter[str] = Counter()  # new tokens, by pattern
        self._refusals: Counter[int] = Counter()  # by a row's position
        self._has_closed_rows: set[str] = set()  # which get a 401 with any token
        self._send = send

    async def current(self, origin: Origin, given: dict[str, str]) -> Token | None:
        """None if no command is for this host. Raises Renewed after a wait, or Rejected.

        A token among the `given` headers serves until the host refuses it.
        """
        for pattern, token in self._tokens.items():
            if host_matches(pattern, origin.host):
                is_given = any(name.lower() == "authorization" for name in given)
                if pattern in self._arrivals or token.problem or not (token.number or is_given):
                    await self._ask(WantToken(pattern))
                    raise Renewed
                return token
        return None

    def on_served(self, token: Token) -> None:
        self._since_served[token.pattern] = 0

    async def on_refused(self, token: Token, position: int, has_expired: bool) -> None:
        """Raises Renewed if another token may help, and Rejected if the command has failed.

        `position` is negative for a URL that has worked before.
        """
        pattern = token.pattern
        if self._tokens[pattern].number == token.number:
            if position >= 0:
                self._refusals[position] += 1
                if self._refusals[position] >= _MAX_IN_VAIN:
                    self._has_closed_rows.add(pattern)
                # Such rows must not cost a command each. If the token does expire, PARC soon
                # asks for a URL that has worked.
                if pattern in self._has_closed_rows and not has_expired:
                    return
            if self._since_served[pattern] >= _MAX_IN_VAIN:
                return
            if self._refusals[position] <= _MAX_IN_VAIN:
                await self._ask(WantToken(pattern, token.number, has_expired))
        if self._tokens[pattern].number > token.number:
            raise Renewed
        if position >= 0:  # the command stands by its token
            self._has_closed_rows.add(pattern)

    def on_token(self, token: Token) -> None:
        self._since_served[token.pattern] += token.number > self._tokens[token.pattern].number
        self._tokens[token.pattern] = token
        self._arrivals.pop(token.pattern).set()

    async def _ask(self, want: WantToken) -> None:
        if not self._send:
            raise Rejected(Reason.NO_CREDENTIALS, _NO_CHANNEL)
        if not self._tokens[want.pattern].problem:
            if want.pattern not in self._arrivals:
                self._arrivals[want.pattern] = asyncio.Event()
                self._send(want)
            await self._arrivals[want.pattern].wait()
        if problem := self._tokens[want.pattern].problem:
            raise Rejected(Reason.NO_CREDENTIALS, problem)
