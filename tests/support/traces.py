"""Looking for a sample or a secret in everything that would be published."""

from pathlib import Path

import pyarrow.parquet as pq


def published_traces(folder, *texts):
    """Each file outside .flowdc that holds some of `texts`, with those."""
    found = {}
    for path in Path(folder).rglob("*"):
        if path.is_file() and ".flowdc" not in path.relative_to(folder).parts:
            content = path.read_bytes()
            if path.suffix == ".parquet":
                content += repr(pq.read_table(path).to_pylist()).encode()
            held = [t for t in texts if (t if isinstance(t, bytes) else t.encode()) in content]
            found |= {path.name: held} if held else {}
    return found


def files_with(content, folder):
    return [path for path in folder.rglob("*") if path.is_file() and content in path.read_bytes()]
