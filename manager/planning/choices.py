"""Which --where, --limit and --sample hold for a run, given those that the dataset has taken.

Of a list of choices the last adds rows, and the others only keep those that they added. The empty
list takes all.
"""

import dataclasses
from pathlib import Path

from flowdc.errors import InputError
from flowdc.format.info import Choice
from flowdc.format.marks import hidden_condition
from flowdc.manager.dataset.conditions import condition_text
from flowdc.manager.dataset.writer import Writer
from flowdc.settings import Settings


def asked_choices(settings: Settings, taken: list[Choice]) -> list[Choice]:
    """The last --where holds until another replaces it. With --retry-failed, so do the counts."""
    if settings.limit and settings.sample:
        raise InputError("--limit takes the first rows, and --sample random ones. Give only one.")
    last = taken[-1] if taken else Choice()
    where = last.where if settings.where is None else hidden_condition(settings.where)
    has_count = settings.limit or settings.sample
    counted = last if settings.retry_failed and not has_count else settings
    choice = Choice(where, counted.limit, counted.sample)
    if choice == Choice():
        return []
    if settings.where is None and not has_count:  # nothing is chosen anew, so nothing is given up
        return [*taken[:-1], choice]
    return [choice]


def remembered_notices(writer: Writer, choices: list[Choice]) -> list[str]:
    last = choices[-1].where if choices else None
    if writer.settings.where is not None or last in (None, hidden_condition("true")):
        return []
    text = condition_text(str(last), writer.folder) or "..."
    return [f'Keeping to --where "{text}". To take every row, pass --where true.']


def in_plain_text(choice: Choice, folder: Path) -> Choice:
    if not choice.where:
        return choice
    if text := condition_text(choice.where, folder):
        return dataclasses.replace(choice, where=text)
    raise InputError(
        f"The dataset in {folder} was chosen by a --where that only its first folder's .flowdc "
        "has. Give that --where again, or --where true to take every row."
    )
