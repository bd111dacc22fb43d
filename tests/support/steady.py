"""What must hold of splits and classes, whatever happens to a dataset."""

from collections import Counter

from flowdc.loaders import ShardDataset

SHARES = [0.5, 0.3, 0.2]


class Steady:
    """Call `check` after each step. A sample is a key with its item: a new item is a new sample."""

    def __init__(self):
        self._splits, self._classes = {}, {}

    def check(self, location):
        dataset = ShardDataset(location)
        keys, digests, labels, numbers = (
            dataset.column(name).to_pylist() for name in ("key", "sha256", "label", "class_id")
        )
        for label, number in zip(labels, numbers, strict=True):
            assert dataset.classes[number] == label
            assert self._classes.setdefault(label, number) == number, f"{label} was renumbered"
        digest_of, seen, split_of_item = dict(zip(keys, digests, strict=True)), Counter(), {}
        for split, part in enumerate(dataset.split(SHARES)):
            for key in part.column("key").to_pylist():
                seen[key] += 1
                assert self._splits.setdefault((key, digest_of[key]), split) == split, (
                    f"{key} moved"
                )
                assert split_of_item.setdefault(digest_of[key], split) == split, f"{key} has a twin"
        assert seen == Counter(keys)
