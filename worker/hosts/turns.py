"""Whose turn it is among a process's hosts: a large one's, or that of one which has yet to begin.

A dead host takes a timeout to show, so all hosts should start early, and the large ones fill the
end. Until all are open, each request to a large host is followed by a few openings.
"""

_OPENINGS_PER_REQUEST = 3
_MOST_DUE = 24  # a task sends several requests before the next task gets to run


class Turns:
    def __init__(self) -> None:
        self.openings_due = 0
        self._tasks_with_newcomers: set[object] = set()

    @property
    def are_overdue(self) -> bool:
        return self.openings_due >= _MOST_DUE and bool(self._tasks_with_newcomers)

    def set_newcomers(self, task: object, has_any: bool) -> None:
        if has_any:
            self._tasks_with_newcomers.add(task)
        else:
            self._tasks_with_newcomers.discard(task)

    def on_large_request(self) -> None:
        if self.openings_due < _MOST_DUE:
            self.openings_due += _OPENINGS_PER_REQUEST

    def on_opening(self) -> None:
        self.openings_due = max(0, self.openings_due - 1)
