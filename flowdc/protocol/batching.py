"""Many small messages as one write. Over TLS each write costs more than most messages do."""

import asyncio


class BatchingWriter:
    """Sends what it was given once the loop's present turn is over, or at `flush`."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self._unsent: list[bytes] = []

    def write(self, line: bytes) -> None:
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(line)

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and not self._writer.is_closing():
            self._writer.write(b"".join(unsent))

    def close(self) -> None:
        self.flush()
        self._writer.close()
