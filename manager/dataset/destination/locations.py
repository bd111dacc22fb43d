"""Where the copies of a dataset's shards are: in its folder, at its destination, or in both."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from flowdc.errors import DatasetError, StorageError
from flowdc.format.dataset import Dataset
from flowdc.format.info import read_info
from flowdc.format.names import INFO_FILE, done_stems, stem_of, summary_name, tar_name
from flowdc.format.patterns import tar_pattern
from flowdc.format.summary import Summary, read_summary, replaced_stems
from flowdc.manager.dataset.damaged import set_aside
from flowdc.manager.dataset.destination.joining import holding_destination
from flowdc.manager.dataset.destination.marks import PublishedShards
from flowdc.manager.dataset.soundness import Place
from flowdc.settings.upload import UploadOptions
from flowdc.text import printable, some_of


class Destination:
    """What a command may ask of the place where the tars end up, uploaded or not."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._folder = dataset, Path(dataset.store.location)

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Keep other managers from it, where the storage allows that."""
        there = self._dataset.uploaded_to
        url = there.location if there and there.is_readable else None
        return holding_destination(self._folder, UploadOptions(upload=url))

    def set_aside(self, stem: str) -> None:
        """Take a shard out of the dataset here and there, and keep its files under OUT/.flowdc."""
        if not (there := self._dataset.uploaded_to):
            set_aside(self._folder, stem)
        elif there.is_readable:
            PublishedShards(self._folder, there).set_aside(stem)
        else:
            raise DatasetError(
                f"{printable(there.location)} was written through --upload-command, which cannot "
                f"delete. Remove shard {stem}'s files there and in {self._folder}, then resume."
            )

    def withdraw(self, stem: str) -> None:
        """Undo a shard's upload, as far as the storage allows."""
        if there := self._dataset.uploaded_to:
            published = PublishedShards(self._folder, there)
            (published.delete if there.is_readable else published.unmark)(stem)

    def delete_file(self, name: str) -> None:
        """Here and there."""
        (self._folder / name).unlink(missing_ok=True)
        if (there := self._dataset.uploaded_to) and there.is_readable and name in there.sizes(name):
            there.remove(name)

    def check_rewritable(self, shards: Sequence[Summary]) -> None:
        tars = self._dataset.tars
        if lacking := [s.tar for s in shards if s.tar and not tars([s]).is_readable]:
            raise DatasetError(
                f"{len(lacking):,} shard(s) must be rewritten, but --upload-command cannot read "
                f"them back. Copy {tar_pattern(tars([]).location, lacking)} into {self._folder}, "
                "and run this again."
            )

    def missing_shards(self, shards: Sequence[Summary]) -> list[str]:
        """A sentence on those of `shards` that are not uploaded yet, if there are any."""
        if not (there := self._dataset.uploaded_to):
            return []
        published = PublishedShards(self._folder, there)
        left = {shard.stem for shard in shards} - published.stems()
        return (
            [f"{len(left):,} shard(s) are not uploaded yet."] if left and published.is_known else []
        )

    def replaced_files(self) -> list[str]:
        """A sentence on replaced shards that are still there: an account may not be let delete."""
        if not (there := self._dataset.uploaded_to) or not there.is_readable:
            return []
        replaced = replaced_stems(self._dataset.stored_summaries())
        left = [name for name in there.sizes() if stem_of(name) in replaced]
        return (
            [f"{there.location} still has {some_of(left)}. Allow deleting there."] if left else []
        )


class Copies:
    """The places to examine for each shard, by one listing of the folder and of the destination."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._there = dataset, dataset.uploaded_to
        self._names_here = dataset.store.sizes()
        self._names_there: dict[str, int] = {}
        self._published: set[str] = set()
        if there := self._there:
            self._published = PublishedShards(Path(dataset.store.location), there).stems()
            if there.is_readable:
                self._names_there = there.sizes()
                # With other credentials or another endpoint, every tar would seem lost.
                has_info = INFO_FILE in self._names_there
                identity = read_info(there).identity if has_info else None
                if (has_info or self._published) and identity != dataset.info.identity:
                    raise StorageError(
                        f"{there.location} does not hold the dataset of {dataset.store.location}. "
                        "Check that the storage's endpoint and account are those of the download."
                    )

    def stems(self) -> list[str]:
        """Those that count, and those that were published and whose summary OUT has lost since."""
        stems = set(self._dataset.stems())
        lost = (self._published & done_stems(self._names_there)) - done_stems(self._names_here)
        for stem in stems if lost else ():
            with contextlib.suppress(DatasetError):
                lost -= set(read_summary(self._dataset.store, stem).replaces)
        return sorted(stems | lost, key=int)

    def places(self, stem: str) -> list[Place]:
        """The destination comes first, as its records were put beside the tar itself."""
        here = Place(self._dataset.store, self._names_here, has_tar=not self._there)
        if not self._there or not self._there.is_readable:
            return [here]
        is_published = stem in self._published or summary_name(stem) in self._names_there
        if not is_published and tar_name(stem) in self._names_here:
            return [here]
        return [Place(self._there, self._names_there, is_published, has_tar=True), here]
