import os
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split

from flowdc.errors import DatasetError, InputError
from flowdc.loaders.federated import (
    ClientData,
    ServerData,
    get_available_datasets,
    get_train_test_dataset_loaders,
    get_validation_loader,
)

CONFIGS = Path(__file__).parents[3] / "configs"
NUMBERS = TensorDataset(torch.arange(50.0).reshape(50, 1), torch.arange(50))
HOOK = """
from hook_sibling import MARK

class CustomDataLoader:
    def get_train_test_dataset_loaders(self, batch_size, dataset_path, args):
        return [MARK, batch_size], [dataset_path, args]
"""


def add_dataset(root, name, server=False, **details):
    """A folder as Flotilla's own tools leave it."""
    (folder := root / name).mkdir(parents=True)
    torch.save(DataLoader(NUMBERS, shuffle=True), folder / "data.pth")
    config = {
        "dataset_details": {"data_filename": "data.pth", "dataset_id": name} | details,
        "metadata": {"num_items": 50},
    }
    path = folder / ("dataset_config.yaml" if server else "train_dataset_config.yaml")
    path.write_text(yaml.safe_dump(config))
    return path


def labels_of(loader):
    return [label for _, labels in loader for label in labels.tolist()]


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_discovery_reads_only_yaml_and_reports_each_broken_folder(tmp_path):
    add_dataset(tmp_path, "good").with_name("data.pth").write_text("not opened")
    add_dataset(tmp_path, "garbled").write_text("a: [")
    add_dataset(tmp_path, "blank").write_text("")
    add_dataset(tmp_path, "dataless", data_filename="gone.pth")
    add_dataset(tmp_path, "newer", flowdc_format=2)
    (tmp_path / "empty").mkdir()
    with pytest.warns(UserWarning, match="Skipping") as caught:
        details, paths = get_available_datasets(tmp_path)
        client = ClientData(tmp_path)
    assert len(caught) == 10
    assert paths == {"good": str(tmp_path / "good/data.pth")}
    assert details["good"] == {
        "dataset_details": {"dataset_id": "good"},
        "metadata": {"num_items": 50},
    }
    with pytest.raises(InputError, match=r"gone\.pth, which is missing"):
        client.loaders("dataless")
    with pytest.raises(InputError, match="It has: good"):
        client.loaders("unknown")
    with pytest.raises(DatasetError, match=r"data\.pth"):
        client.loaders("good")
    with pytest.warns(UserWarning, match="not a folder"):
        assert get_available_datasets(tmp_path / "nowhere") == ({}, {})


def test_loaders_are_reused_until_the_request_changes(tmp_path):
    add_dataset(tmp_path, "A")
    add_dataset(tmp_path, "B")
    client = ClientData(tmp_path)
    train, test = client.loaders("A", 8)
    assert sorted(labels_of(train)) == list(range(47)) != labels_of(train)
    assert labels_of(test) == [47, 48, 49]
    assert client.loaders("A", 8)[0] is train
    smaller = client.loaders("A", 4)[0]
    assert smaller.batch_size == 4
    assert client.loaders("B", 4)[0] is not smaller
    assert client.loaders("A", 4)[0] is not smaller


def test_the_shipped_configs_name_both_sides_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_dataset(tmp_path / "flowdc-federated/client-00", "A")
    add_dataset(tmp_path / "flowdc-federated/server", "A", server=True)
    assert list(ClientData.from_config(CONFIGS / "federated_client.yaml").details) == ["A"]
    server = ServerData.from_config(CONFIGS / "federated_server.yaml")
    assert labels_of(server.loader("A")) == list(range(50))
    assert server.loader("A") is server.loader("A")
    with pytest.raises(InputError, match="validation_data_dir_path"):
        ServerData.from_config(CONFIGS / "federated_client.yaml")


def test_a_models_custom_loader_is_used_on_both_sides(tmp_path):
    add_dataset(tmp_path / "data", "A")
    (model := tmp_path / "model").mkdir()
    (model / "loader.py").write_text(HOOK)
    (model / "hook_sibling.py").write_text("MARK = 'custom'")
    client, path = ClientData(tmp_path / "data"), str(tmp_path / "data/A/data.pth")
    client.loaders("A", 3)
    assert client.loaders("A", 3, custom_loader=model, args=1) == (["custom", 3], [path, 1])
    server = ServerData(tmp_path / "data")
    assert server.loader("A", custom_loader=model / "loader.py", args=2) == [path, 2]
    with pytest.raises(InputError, match="defines no CustomDataLoader"):
        client.loaders("A", custom_loader=model / "hook_sibling.py")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "dataset",
    [
        Subset(NUMBERS, range(5, 9)),
        Subset(NUMBERS, np.array([7, 3])),
        ConcatDataset(random_split(NUMBERS, [20, 30], torch.Generator().manual_seed(0))),
        [(np.ones(2, np.float32), np.int64(label)) for label in range(4)],
    ],
    ids=["range", "array", "concatenated", "numpy"],
)
def test_flotillas_pickled_loaders_open_untrusted(tmp_path, dataset, zipped):
    loader = DataLoader(dataset, shuffle=True, generator=torch.Generator())
    torch.save(loader, tmp_path / "old.pth", _use_new_zipfile_serialization=zipped)
    allowed = torch.serialization.get_safe_globals()
    loaded = get_validation_loader(4, tmp_path / "old.pth")
    assert labels_of(loaded) == labels_of(DataLoader(dataset))
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def test_code_in_a_file_runs_only_when_it_is_trusted(tmp_path):
    loader = DataLoader(NUMBERS)
    loader.extra = MakesAFolder(marker := tmp_path / "ran")
    torch.save(loader, tmp_path / "old.pth")
    with pytest.raises(DatasetError, match=r"mkdir.*trusted=True"):
        get_train_test_dataset_loaders(4, tmp_path / "old.pth")
    assert not marker.exists()
    train, _ = get_train_test_dataset_loaders(4, tmp_path / "old.pth", trusted=True)
    assert marker.exists() and len(train.dataset) == 47


@pytest.mark.parametrize(
    ("content", "complaint"),
    [({"weights": 1}, "has no `dataset`"), (DataLoader([(0, 0)]), "at least 2 are needed")],
)
def test_unusable_files_are_explained(tmp_path, content, complaint):
    torch.save(content, tmp_path / "data.pth")
    with pytest.raises(DatasetError, match=complaint):
        get_train_test_dataset_loaders(4, tmp_path / "data.pth")
