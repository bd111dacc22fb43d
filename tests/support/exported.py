"""What an export would publish, read without FLOW-DC."""

import io
import re
import tarfile
from pathlib import Path

import pyarrow.parquet as pq

import flowdc
from flowdc.storage.s3_client import is_s3, s3_client, split_s3

FORMATS = ["webdataset", "folders", "parquet", "img2dataset"]


def published_files(location):
    """The content of each file outside .flowdc, by its path within the export."""
    if is_s3(location):
        bucket, prefix = split_s3(location)
        listed = s3_client().list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/").get("Contents", [])
        get = s3_client().get_object
        return {
            entry["Key"][len(prefix) + 1 :]: get(Bucket=bucket, Key=entry["Key"])["Body"].read()
            for entry in listed
        }
    paths = (path for path in Path(location).rglob("*") if path.is_file())
    files = {str(path.relative_to(location)): path for path in paths}
    return {name: path.read_bytes() for name, path in files.items() if ".flowdc/" not in name}


def traces(location, *wanted):
    """The published files that hold one of these texts or bytes, compressed or not."""
    sought = [part.encode() if isinstance(part, str) else part for part in wanted]
    return sorted(
        name
        for name, content in published_files(location).items()
        if any(part in text for text in _readings(name, content) for part in sought)
    )


def places(location):
    """Each sample's split, and its class as the format states it, by key."""
    found, files = {}, published_files(location)
    for name, content in files.items():
        folder = name.rpartition("/")[0]
        if name.endswith(".tar"):
            with tarfile.open(fileobj=io.BytesIO(content)) as tar:
                keys = {member.name.partition(".")[0] for member in tar}
            lines = _rows(files[name.replace(".tar", ".parquet")])
            numbers = {line["key"]: line.get("class_id") for line in lines}
            held = {key: (folder, numbers[key]) for key in keys}
        elif item := re.fullmatch(r"(?:(\w+)/)?([^/]+)/(\d{12})\.\w+", name):
            split = f"{item[1]}/" if item[1] else ""
            classes = re.findall(f"^{split}([^/\n]+)/", "\n".join(files), re.MULTILINE)
            held = {item[3]: (item[1] or "", sorted(set(classes)).index(item[2]))}
        elif name.endswith(".parquet"):
            lines = [line for line in _rows(content) if isinstance(line.get("image"), dict)]
            held = {line["key"]: (folder, line.get("label")) for line in lines}
        else:
            continue
        assert not found.keys() & map(int, held)
        found |= {int(key): place for key, place in held.items()}
    return found


class KeptExport:
    """An export that is made once, and that later takedowns in its dataset must reach."""

    def __init__(self, dataset, out, file_format):
        options = {"split": "a=0.5,b=0.5", "shard_size": 4, "quiet": True, "processes": 1}
        flowdc.export(dataset, out, format=file_format, **options)
        self.out, self.places = out, places(out)

    def check(self, removed_keys, *removed_traces):
        assert places(self.out) == {k: v for k, v in self.places.items() if k not in removed_keys}
        assert traces(self.out, *removed_traces) == []
        assert flowdc.status(self.out).finished and flowdc.verify(self.out).ok


def _rows(parquet):
    return pq.read_table(io.BytesIO(parquet), use_threads=False).to_pylist()


def _readings(name, content):
    yield name.encode()
    yield content
    if name.endswith(".parquet"):
        yield repr(pq.read_schema(io.BytesIO(content)).metadata).encode()
        for row in _rows(content):
            yield repr(row).encode()
            if isinstance(row.get("image"), dict):
                yield row["image"]["bytes"]
