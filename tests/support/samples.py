"""Helpers for the tests of the shard loaders."""

import io
import tarfile
from pathlib import Path

from tests.support.datasets import make_dataset


def numbered_dataset(folder, count=25, **options):
    """Item n is b"item n"."""
    return make_dataset(folder, [b"item %d" % row for row in range(count)], kind="any", **options)


def rows_of(samples):
    return [int(sample["__key__"]) for sample in samples]


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    """A plain tar. A member whose content is None is a folder."""
    with tarfile.open(path, "w", format=format) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.mtime = 0.5  # as webdataset's writer gives, so that PAX adds a header
            if content is None:
                member.type = tarfile.DIRTYPE
            member.size = len(content or b"")
            tar.addfile(member, io.BytesIO(content or b""))
    return path


def replace_bytes(path, old, new):
    content = Path(path).read_bytes()
    assert old in content and len(old) == len(new)
    Path(path).write_bytes(content.replace(old, new, 1))


def set_shard_done(folder, shard, done):
    """Take a shard's summary away or bring it back, as if the download were still at work."""
    summary = Path(folder) / f"{shard:05}_stats.json"
    hidden = summary.with_suffix(".hidden")
    if done:
        hidden.rename(summary)
    else:
        summary.rename(hidden)
