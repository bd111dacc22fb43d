import json
import shutil
from itertools import islice
from pathlib import Path

import pytest

from flowdc.errors import InputError
from flowdc.loaders import DataCoordinator, DataStream, ShardDataset
from tests.support.samples import numbered_dataset, rows_of

# Released checkpoints. Never edit or regenerate them: users hold files just like these.
CHECKPOINTS = Path(__file__).with_name("checkpoints")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return numbered_dataset(tmp_path_factory.mktemp("coordinated"))


def coordinate(folder, split_seed=0, exact=True):
    training, validation = ShardDataset(folder).split([0.8, 0.2], seed=split_seed, exact=exact)
    modes = {"probe": DataStream(range(9), 2), "training": training, "validation": validation}
    return DataCoordinator(modes, batch_size=3, seed=7, drop_last=True)


def test_only_training_is_shuffled_or_loses_its_last_batch(folder):
    data = coordinate(folder)
    assert [len(batch) for batch in data["training"]] == [3] * 6
    rows = [row for batch in data["validation"] for row in rows_of(batch)]
    assert len(rows) == 5 and rows == sorted(rows)
    with pytest.raises(KeyError, match="only probe, training, validation"):
        data["testing"]


def test_one_file_restores_every_mode_even_after_a_move(folder, tmp_path):
    data = coordinate(folder)
    list(data["training"])
    for stream in data.values():
        next(iter(stream))
    data.save(tmp_path / "state.json")
    resumed = coordinate(shutil.copytree(folder, tmp_path / "moved"))
    resumed.load(tmp_path / "state.json")
    assert list(map(list, resumed.values())) == list(map(list, data.values()))


def test_a_version_1_checkpoint_resumes_with_the_batches_it_was_to_give(folder):
    with pytest.raises(InputError, match="earlier release made its split, pass exact=True"):
        coordinate(folder, exact=False).load(CHECKPOINTS / "version-1.json")
    data = coordinate(folder)
    data.load(CHECKPOINTS / "version-1.json")
    assert (data["training"].epoch, data["training"].position) == (2, 12)
    assert [rows_of(batch) for batch in data["training"]] == [[11, 22, 8], [18, 15, 21]]
    assert rows_of(next(iter(data["training"]))) == [10, 16, 17]
    assert list(data["probe"]) == [[4, 6], [2, 0], [5]]


def local_and_weighted(folder):
    stored = Path(__file__).parents[2] / "fixtures/format-2/finished"
    copy = shutil.copytree(stored, folder / "copy")
    keys = ShardDataset(copy, transform=lambda sample: sample["__key__"])
    local = DataStream(keys, 2, seed=3, shuffle="local")
    weighted = DataStream(keys, 2, seed=3, weights=range(1, len(keys) + 1))
    return DataCoordinator({"local": local, "weighted": weighted})


def test_the_local_and_weighted_checkpoints_of_release_0_2_resume(tmp_path):
    saved = json.loads((CHECKPOINTS / "release-0.2.json").read_text())
    data = local_and_weighted(tmp_path)
    data.load_state_dict(saved["state"])
    assert {mode: [*stream, *stream] for mode, stream in data.items()} == saved["next_batches"]


def test_a_checkpoint_of_other_samples_restores_nothing(folder):
    data, other = coordinate(folder), coordinate(folder, split_seed=1)
    list(islice(other["probe"], 2))
    before = data.state_dict()
    with pytest.raises(InputError, match="Mode 'training': The checkpoint is of other samples"):
        data.load_state_dict(other.state_dict())
    assert data.state_dict() == before
    with pytest.raises(InputError, match="has the modes"):
        DataCoordinator({"training": range(5)}).load_state_dict(before)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 2}, "Upgrade FLOW-DC"),
        ({"version": None}, "not a stream's checkpoint"),
        ({"position": -1}, "damaged"),
        ({"position": 10}, "damaged"),
        ({"samples": 8}, "other samples"),
    ],
)
def test_unusable_checkpoints_are_refused(change, complaint):
    stream = DataStream(range(9))
    with pytest.raises(InputError, match=complaint):
        stream.load_state_dict(stream.state_dict() | change)


def test_training_may_be_called_train():
    data = DataCoordinator({"train": range(20), "val": range(20)}, batch_size=20, shuffle=True)
    assert list(data["train"]) == list(DataStream(range(20), 20)) != list(data["val"])
    with pytest.warns(UserWarning, match="No mode of learn is for training"):
        DataCoordinator({"learn": range(20)}, shuffle=True)


def test_inference_resumes_where_it_stopped():
    first, second = (DataCoordinator({"inference": range(4)}) for _ in range(2))
    next(iter(first["inference"]))
    second.load_state_dict(first.state_dict())
    assert list(second["inference"]) == [[1], [2], [3]]
