import json
import random
import subprocess
import sys
from collections import Counter

import pytest
import torch
import yaml
from PIL import Image

from flowdc.cli import main
from flowdc.errors import DatasetError, InputError
from flowdc.loaders import ShardDataset
from flowdc.loaders.federated import ClientData, FederatedSplit, ServerData, federate, writers
from tests.support.datasets import image_bytes, make_dataset
from tests.support.samples import numbered_dataset

NAMES = ["[bold]ant", "$bee^$", "cat\x1b[2J"]
GOOD = range(120)

# What Flotilla does with a client's folder and the server's, where FLOW-DC cannot be imported.
FLOTILLA = """
import sys
sys.modules["flowdc"] = None
import torch
from flowdc_loader import CustomDataLoader

plain = torch.utils.data.DataLoader(torch.load(sys.argv[1]).dataset, 8)
hook = CustomDataLoader().get_train_test_dataset_loaders
train, test = hook(batch_size=8, dataset_path="client-00/S/train_data.json", args="None")
_, validation = hook(batch_size=8, dataset_path="server/S/val_data.json", args=None)
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 4 * 4, 3))
for loader in (plain, train, test, validation):
    for images, labels in loader:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
    print(len(loader.dataset))
"""


def label_of(row):
    return NAMES[row // 40]


def row_of(image):
    return round(image[0, 0, 0].item() * 255)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Sorted by class. An image's red value is its row. Then unlabelled, undecodable and dead."""
    items = [image_bytes((row, 0, 0), format="PNG") for row in range(122)]
    items += [random.Random(0).randbytes(99), None]
    labels = [*map(label_of, GOOD), None, None, NAMES[0], NAMES[0]]
    columns = {"observer": [None if row == 0 else f"o{row % 5}" for row in range(124)]}
    folder = tmp_path_factory.mktemp("export") / "photos"
    return make_dataset(folder, items, labels, columns=columns, chunk_size=50)


@pytest.fixture(scope="module")
def tensors(source):
    federate(source, source.parent / "tensors", clients=2, dataset_id="T", image_size=4)
    return source.parent / "tensors"


def test_each_file_holds_what_its_yaml_says_and_no_more(tensors):
    rows = []
    for config_path in tensors.glob("*/T/*.yaml"):
        config = json.loads(json.dumps(yaml.safe_load(config_path.read_text())))
        data = config_path.with_name(config["dataset_details"]["data_filename"])
        pairs = torch.load(data, weights_only=True, mmap=True).dataset
        assert config["metadata"]["num_items"] == len(pairs)
        counts = Counter(str(label) for _, label in pairs)
        shares = {label: count / len(pairs) for label, count in counts.items()}
        assert config["metadata"]["label_distribution"] == shares
        assert all(sorted(NAMES)[label] == label_of(row_of(image)) for image, label in pairs)
        assert pairs[0][0].untyped_storage().nbytes() == len(pairs) * 3 * 4 * 4 * 4
        assert len({label for _, label in pairs[-5:]}) == 3
        rows += [row_of(image) for image, _ in pairs]
    assert sorted(rows) == list(GOOD)
    assert sorted(str(p.relative_to(tensors)) for p in tensors.rglob("*") if p.is_file()) == [
        "T-labels.png",
        "T-split.json",
        "client-00/T/train_data.pth",
        "client-00/T/train_dataset_config.yaml",
        "client-01/T/train_data.pth",
        "client-01/T/train_dataset_config.yaml",
        "server/T/dataset_config.yaml",
        "server/T/val_data.pth",
    ]


@pytest.mark.slow
def test_shards_hold_the_same_and_flotilla_needs_nothing_of_ours(
    source, tensors, tmp_path, monkeypatch
):
    monkeypatch.setattr(writers, "_SHARD_BYTES", 40_000)
    split = federate(source, tmp_path, clients=2, dataset_id="S", image_size=4, format="shards")
    expected = torch.load(pth := tensors / "client-00/T/train_data.pth").dataset
    train, test = ClientData(tmp_path / "client-00").loaders("S")
    torch.testing.assert_close([*train.dataset, *test.dataset], expected)
    assert len(ServerData(tmp_path / "server").loader("S").dataset) == split.server.size
    own = ShardDataset(tmp_path / "client-00/S", cache_dir=tmp_path / "cache")
    assert len(own.shard_names) > 1
    assert [int(sample["__key__"]) for sample in own] == [row_of(image) for image, _ in expected]
    output = subprocess.check_output([sys.executable, "-c", FLOTILLA, pth], cwd=tmp_path)
    size = len(expected)
    assert list(map(int, output.split())) == [size, size - 3, 3, split.server.size]


def test_the_command_prints_the_table_and_keeps_observers_together(source, tmp_path, capsys):
    words = [
        "federate",
        str(source),
        "-o",
        str(tmp_path),
        "--scheme",
        "natural",
        "--by",
        "observer",
    ]
    assert main(words) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["samples", "$bee^$", "[bold]ant", "cat\\x1b[2J"]
    assert "Left out: 2 unlabelled, 1 without observer, 1 undecodable." in lines
    record = json.loads((tmp_path / "photos-split.json").read_text())
    for line, holding in zip(lines[1:6], record["holdings"][:-1], strict=True):
        pairs = torch.load(tmp_path / holding["name"] / "photos/train_data.pth").dataset
        counts = [sum(label == number for _, label in pairs) for number in range(3)]
        assert line.split() == [holding["name"], *map(str, [len(pairs), *counts])]
        assert list({f"o{row_of(image) % 5}" for image, _ in pairs}) == holding["values"]
    assert Image.open(tmp_path / "photos-labels.png").format == "PNG"


def test_overwriting_is_asked_for_and_touches_only_its_own(source, tmp_path):
    federate(source, tmp_path, clients=3, dataset_id="A", where="class_id = 0")
    (tmp_path / "client-01/B").mkdir()
    with pytest.raises(InputError, match="--overwrite"):
        federate(source, tmp_path, clients=1, dataset_id="A")
    with pytest.raises(InputError, match="not written by FLOW-DC"):
        federate(source, tmp_path, dataset_id="B", overwrite=True)
    federate(source, tmp_path, clients=1, dataset_id="A", overwrite=True)
    folders = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*"))
    assert folders == ["client-00/A", "client-01/B", "server/A"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--clients 0", "--clients cannot be '0'"),
        ("--clients 60", "at most 55 clients"),
        ("--alpha 0.1", "Add --scheme dirichlet"),
        ("--scheme dirichlet --alpha nan", "--alpha cannot be"),
        ("--scheme classes --classes-per-client 4", "from 1 to 3"),
        ("--scheme classes --classes-per-client 1 --clients 2", "from 2 to 3"),
        ("--scheme shards --shards-per-client 20", "at most 11"),
        ("--scheme natural", "--by"),
        ("--scheme natural --by nobody", "no column 'nobody'"),
        ("--scheme natural --by observer --clients 6", "5 distinct values"),
        ("--scheme natural --by url", "a single sample"),
        ("--dataset-id ../up", "cannot name"),
        ("--where size<0", "Only 0 labelled"),
    ],
)
def test_an_impossible_request_writes_nothing(source, tmp_path, capsys, flags, complaint):
    assert main(["federate", str(source), "-o", str(tmp_path / "out"), *flags.split()]) == 2
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_unsuitable_datasets_leave_nothing_behind(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="no labels"):
        federate(numbered_dataset(tmp_path / "bare"), tmp_path / "out")
    with pytest.raises(DatasetError, match="can be decoded"):
        federate(text := numbered_dataset(tmp_path / "text", labels=["a"] * 25), out, exact=True)
    with pytest.raises(InputError, match=r"none fell to the server.*--exact"):
        federate(text, out)
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("format", ["tensors", "shards"])
def test_greyscale_and_normalization(source, tensors, tmp_path, format):
    flags = "--clients 2 --dataset-id G --image-size 4 --grayscale --mean 0.5 --std 0.25"
    assert (
        main(["federate", str(source), "-o", str(tmp_path), "--format", format, *flags.split()])
        == 0
    )
    grey = ServerData(tmp_path / "server").loader("G").dataset[0][0]
    red, green, blue = torch.load(tensors / "server/T/val_data.pth").dataset[0][0]
    expected = (0.299 * red + 0.587 * green + 0.114 * blue - 0.5) / 0.25
    torch.testing.assert_close(grey, expected[None], atol=0.02, rtol=0)
    with pytest.raises(InputError, match="--mean has 3 numbers"):
        federate(source, tmp_path, greyscale=True, mean="0.4,0.5,0.6")


def test_a_split_without_an_export_gives_the_same_clients(source, tensors):
    split = FederatedSplit(ShardDataset(source, transform=lambda s: int(s["__key__"])), clients=2)
    parts = [split.load_partition(0), split.load_partition(1), split.load_validation()]
    files = ["client-00/T/train_data", "client-01/T/train_data", "server/T/val_data"]
    for part, file in zip(parts, files, strict=True):
        exported = sorted(row_of(image) for image, _ in torch.load(tensors / f"{file}.pth").dataset)
        assert [row for row in part if row in GOOD] == exported
    assert FederatedSplit(source, clients=3).load_partition(2)[0]["jpg"].mode == "RGB"
    with pytest.raises(InputError, match="no partition 2"):
        split.load_partition(2)
    with pytest.raises(InputError, match="--image-size applies to an export"):
        FederatedSplit(source, image_size=8)
