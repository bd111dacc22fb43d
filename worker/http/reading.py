"""A body's way from the wire to the receiver."""

import asyncio
import time
from collections.abc import Callable

from flowdc.worker.http.connection import Connection
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.decoding import Decoder
from flowdc.worker.http.heads import Head
from flowdc.worker.http.receiving import Receiver

_YIELD_AFTER = 1 << 20  # decoded bytes; one read of a compressed body may expand to gigabytes


async def read_body(
    connection: Connection,
    head: Head,
    deadline: Deadline,
    receiver: Receiver,
    decoder: Decoder | None = None,
    is_enough: Callable[[], bool] = lambda: False,
) -> None:
    """`is_enough` is asked while more is to come. It may raise to reject the body early."""
    meter = receiver.meter
    with deadline:
        deadline.answered(head.length is not None)
        while True:
            data = await connection.read()
            is_last = connection.is_read
            receiver.link.on_bytes(deadline, len(data))
            if decoder:
                yielded_at = receiver.size
                for piece in decoder.decode(data, is_last):
                    receiver.add(piece)
                    if receiver.size - yielded_at >= _YIELD_AFTER:
                        if is_enough():
                            return
                        yielded_at = receiver.size
                        deadline.stop()
                        await asyncio.sleep(0)
            elif data:
                receiver.add(data)
            if meter and not meter.spend(len(data)):
                began = time.monotonic()
                deadline.stop()
                await meter.wait()
                deadline.extend(time.monotonic() - began)
            if is_last or is_enough() or (decoder and decoder.is_through):
                return
            deadline.received(len(data))
