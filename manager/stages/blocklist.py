"""Making the file of barred marks that all tasks of a run share."""

from pathlib import Path

from flowdc.manager.dataset.takedowns import Barred
from flowdc.manager.dataset.writer import Writer
from flowdc.protocol.blocklist import write_blocklist


def blocklist_of(writer: Writer) -> Path | None:
    """None if nothing is barred. The first call of a run writes the file."""
    info, scratch = writer.info, writer.state.scratch
    if not info.takedowns:
        return None
    if not (path := scratch / f"blocklist-{info.revision}-{info.takedowns}").exists():
        scratch.mkdir(exist_ok=True)
        by_kind = writer.takedowns.barred
        barred = Barred.joined([by_kind["url"], by_kind["item"]], "url")
        write_blocklist(path, barred.values, barred.rules)
    return path if path.stat().st_size else None
