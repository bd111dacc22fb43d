"""The fork server: it imports the worker once, and each local worker process is a copy of it.

A request is one byte with two sockets. The first becomes the new process's standard input. On the
second we send its id, and later its exit status, each as a line.
"""

import contextlib
import os
import selectors
import signal
import socket

from flowdc.protocol.codec import parent_socket

_IDLE_SECONDS = 10.0  # a program's next download or export often follows at once


def fork_on_request() -> None:
    """Returns only in the new processes."""
    for number in (signal.SIGINT, signal.SIGTERM):  # the manager decides how to stop
        signal.signal(number, signal.SIG_IGN)
    requests = parent_socket()
    for output in (1, 2):
        os.dup2(0, output)  # now /dev/null: we may outlive the log that we were started with
    children: dict[int, tuple[int, socket.socket]] = {}  # by a pipe that closes when the child ends
    selector = selectors.PollSelector()
    selector.register(requests, selectors.EVENT_READ)
    while selector.get_map():
        if not (events := selector.select(None if children else _IDLE_SECONDS)):
            requests.shutdown(socket.SHUT_RD)  # a request that was sent meanwhile is still served
        for key, _ in events:
            if key.fd in children:
                pid, news = children.pop(key.fd)
                with news:
                    _tell(news, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                selector.unregister(key.fd)
                os.close(key.fd)
            elif sockets := socket.recv_fds(requests, 1, 2)[1]:
                (ended, alive), news = os.pipe(), socket.socket(fileno=sockets[1])
                if (pid := os.fork()) == 0:
                    os.dup2(sockets[0], 0)
                    for unneeded in (sockets[0], ended, *children):
                        os.close(unneeded)
                    for ours in (requests, news, *(other for _, other in children.values())):
                        ours.close()
                    return
                os.close(sockets[0])
                os.close(alive)
                children[ended] = pid, news
                selector.register(ended, selectors.EVENT_READ)
                _tell(news, pid)
            else:
                selector.unregister(requests)
    os._exit(0)


def _tell(news: socket.socket, number: int) -> None:
    with contextlib.suppress(ConnectionError):
        news.sendall(b"%d\n" % number)
