"""The kind of a dataset's items may change for as long as none is stored."""

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.names import Kind
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.writer import Writer

_KIND_OF_TYPE: dict[str, Kind] = {
    "audio": "audio",
    "video": "video",
    "text": "text",
    "application/pdf": "pdf",
}


def kind_of_answers(writer: Writer) -> Kind | None:
    """The kind of the bodies that were refused as `wrong_kind`, if they look like items."""
    columns = ["reason", "content_type", "error_message"]
    shards = [s for s in writer.shards.summaries() if Reason.WRONG_KIND in s.failures]
    if not shards or writer.shards.samples:
        return None
    lines = pa.concat_tables(writer.dataset.ledger(shard.stem, columns) for shard in shards)
    lines = lines.filter(pc.equal(lines["reason"], Reason.WRONG_KIND.value)).drop_null()
    # The message quotes how a text begins. One text for every URL is an error, and not an item.
    texts = lines.filter(pc.starts_with(lines["content_type"], "text/"))
    are_texts_items = 2 * pc.count_distinct(texts["error_message"]).as_py() > max(2, len(texts))
    kinds = {
        _KIND_OF_TYPE.get(found) or _KIND_OF_TYPE.get(found.partition("/")[0], "any")
        for found in pc.unique(lines["content_type"]).to_pylist()
        if are_texts_items or not found.startswith("text/")
    }
    return kinds.pop() if len(kinds) == 1 else "any" if kinds else None
