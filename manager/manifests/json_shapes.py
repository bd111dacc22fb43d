"""Finding the rows in a JSON document."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from flowdc.errors import InputError
from flowdc.manager.manifests.coco import is_coco, with_annotations
from flowdc.manager.manifests.content import BESIDE_ITEMS, is_url, is_web_url, no_urls
from flowdc.manager.manifests.spool import SpooledList

Record = dict[str, Any]

_LISTS = (list, SpooledList)


class Shape:
    """`rows` can be read once. `notices` names the parts of the document that are not in them."""

    def __init__(self, name: str, document: SpooledList | Record, *, literal: bool) -> None:
        self._name = name
        self._is_url = is_web_url if literal else is_url
        self._beside = re.compile("^licenses$" if literal else f"(?i){BESIDE_ITEMS}")
        self._levels = 6 if literal else 12  # that are searched for a URL, inside a row
        self.notices: list[str] = []
        rows = self._rows_of(document) if isinstance(document, dict) else document
        self.rows = map(_as_record, rows)

    def _rows_of(self, document: Record) -> Iterable[Any]:
        """One list of rows, columns side by side, or a row for each key."""
        values = list(document.values())
        lists = [key for key, value in document.items() if isinstance(value, _LISTS)]
        with_urls = [key for key in lists if any(map(self._has_url, document[key]))]
        if len(lists) == len(values) > 1 and self._are_columns(values, with_urls):
            return (dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True))
        if "data" in with_urls and isinstance(names := document.get("columns"), list):  # pandas
            with contextlib.suppress(TypeError):
                if all(len(row) == len(names) for row in document["data"]):
                    return (dict(zip(map(str, names), r, strict=True)) for r in document["data"])
        of_items = [key for key in lists if not self._beside.search(key)]
        with_urls = (
            [key for key in with_urls if key in of_items]
            or [key for key in of_items if self._has_url(document[key], self._levels)]
            or [key for key in with_urls if key != "licenses" and key != "@context"]
        )
        if len(with_urls) > 1:
            raise InputError(
                f"{self._name} has URLs in several lists: {', '.join(with_urls[:10])}. "
                "Save the rows that you want as one list."
            )
        if with_urls:
            return self._one_list(document, with_urls[0], lists)
        if not self._has_url(values, self._levels + 1):
            raise no_urls(self._name)
        if all(isinstance(value, dict) for value in values):
            if all(map(str.isdigit, values[0])):  # pandas: each column maps row numbers to values
                return ({key: document[key].get(row) for key in document} for row in values[0])
            return ({"json_key": key, **value} for key, value in document.items())
        if any(isinstance(value, SpooledList) for value in values):
            raise InputError(f"{self._name} has no list of rows with URLs. Save them as one list.")
        are_urls = 2 * sum(map(self._has_url, values)) > len(values)
        if are_urls and not {"url", "@context"} & set(map(str.lower, document)):
            return ({"json_key": key, "url": _plain(value)} for key, value in document.items())
        return [{key: _plain(value) for key, value in document.items()}]

    def _one_list(self, document: Record, chosen: str, lists: list[str]) -> Iterable[Any]:
        rows: Iterable[Any] = document[chosen]
        others = [key for key in lists if key not in (chosen, "licenses") and len(document[key])]
        if chosen == "images" and "annotations" in others and is_coco(document):
            others = [key for key in others if key not in ("annotations", "categories")]
            rows = with_annotations(self._name, document, self.notices)
        if others:
            self.notices.append(
                f'The rows of {self._name} are its list "{chosen}". '
                f"Its other lists are left out: {', '.join(others[:10])}."
            )
        return rows

    def _are_columns(self, lists: list[Any], with_urls: list[str]) -> bool:
        """Lists of URLs alone, such as `train` and `test`, are not the columns of one table."""
        firsts = (next(iter(cells), None) for cells in lists)
        flat = not any(isinstance(cell, dict | list) and self._has_url(cell) for cell in firsts)
        return flat and len(with_urls) < len(lists) and len(set(map(len, lists))) == 1

    def _has_url(self, value: Any, levels: int = 1) -> bool:
        if isinstance(value, str):
            return self._is_url(value)
        inner = value.values() if isinstance(value, dict) else value
        has_parts = levels > 0 and isinstance(value, (dict, *_LISTS))
        return has_parts and any(self._has_url(part, levels - 1) for part in inner)


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, SpooledList) else value


def _as_record(row: Any) -> Record:
    if isinstance(row, list):
        return {f"column_{number}": cell for number, cell in enumerate(row, 1)}
    return row if isinstance(row, dict) else {"url": row}
