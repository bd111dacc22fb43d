"""A user who types in a page's examples, in a folder with the files that they take for granted."""

import contextlib
import gzip
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pandas as pd

import flowdc
from flowdc.demo.pictures import BACKDROPS, SUBJECTS, draw_picture
from flowdc.settings.loading import make_settings
from tests.support.manual import ROOT, SHELLS, blaming, check_command, check_python, words_of
from tests.support.origin import reply
from tests.support.programs import wait_until
from tests.support.runs import LOCAL, Process, run_flowdc
from tests.support.tokens import make_tokenizer

_INATURALIST = {
    "taxa": """taxon_id|ancestry|rank_level|rank|name|active
1||30|family|Apidae|true
2|1|10|species|Apis mellifera|true""",
    "observers": "observer_id|login|name\n1|ada|Ada",
    "observations": """observation_uuid|observer_id|latitude|longitude|positional_accuracy|\
taxon_id|quality_grade|observed_on
a|1|40|-100|10|2|research|2021-01-31""",
    "photos": """photo_uuid|photo_id|observation_uuid|observer_id|extension|license|width|height|\
position
p|1|a|1|jpg|CC-BY|800|600|0""",
}
_GBIF = {
    "occurrence.txt": """gbifID|license|order|genus|species
1|CC0_1_0|Hymenoptera|Apis|Apis mellifera""",
    "multimedia.txt": "gbifID|type|identifier|license\n1|StillImage|http://m.example/1|CC0_1_0",
}
_SCORING = """class Score:
    def __call__(self, samples):
        return {"brightness": [sample["jpg"].convert("L").getextrema()[1] for sample in samples]}
"""
_WAITING = re.compile(r"time\.sleep\(\d{3,}\)")  # how an example keeps its hosts up for the next
_PHOTOS = re.compile(r"^.*(?<![\w/])photos(?![\w.-]).*", re.MULTILINE)


def write_inputs(folder, origin):
    """The manifests and other files that the examples name, with URLs of `origin`."""
    rows = []
    for row in range(40):
        subject = SUBJECTS[row % 3]
        if row != 7:  # a dead link
            picture = draw_picture(subject, next(iter(BACKDROPS)), row, "JPEG")
            origin.answers[f"/{row}.jpg"] = [reply(200, picture)]
            (folder / "pictures" / subject).mkdir(parents=True, exist_ok=True)
            (folder / "pictures" / subject / f"{row}.jpg").write_bytes(picture)
        rows.append(
            {
                "url": f"{origin.url}/{row}.jpg",
                "label": subject,
                "caption": f"a {subject}",
                "observer": f"observer-{row % 12:02}",
                "license": "all rights reserved" if row == 3 else "cc0",
            }
        )
    table = pd.DataFrame(rows)
    table.to_csv(folder / "new.csv", index=False)
    table = table[:36]
    table.to_csv(folder / "photos.csv", index=False)
    table.to_parquet(folder / "photos.parquet")
    table.to_csv(folder / "cc3m.tsv", sep="\t", index=False)
    for name in ("metadata", "inat", "datasets"):
        (folder / name).mkdir()
    boxes = [[[0.1, 0.1, 0.5, 0.5]]] * len(table)
    table.assign(face_bboxes=boxes).to_parquet(folder / "metadata/0.parquet")
    table[["url"]].assign(score=table.index / 40).to_parquet(folder / "scores.parquet")
    (folder / "my.py").write_text(_SCORING)
    (folder / "takedowns.txt").write_text(f"{table.url[0]}\n")
    (folder / "known-bad.txt").write_text(f"{'0' * 64}\n")
    for name, text in _INATURALIST.items():
        (folder / f"inat/{name}.csv.gz").write_bytes(gzip.compress(_tabbed(text).encode()))
    with zipfile.ZipFile(folder / "download.zip", "w") as archive:
        for name, text in _GBIF.items():
            archive.writestr(name, _tabbed(text))
    (folder / "datasets/shake.txt").write_text("To be, or not to be: that is the question.\n" * 999)
    (folder / "tokenizer.json").write_text(make_tokenizer().to_str())
    shutil.copytree(ROOT / "configs", folder / "configs")


def _tabbed(text):
    return text.replace("|", "\t") + "\n"


class Reader:
    """Runs blocks in the current folder. Files and Python names pass from one block to the next,
    except the folders `photos*`: pages use that name for many different datasets."""

    def __init__(self, blocks, origin, datasets):
        self._blocks, self._origin, self._datasets = iter(blocks), origin, datasets
        self._names = {"flowdc": flowdc, "read_on": self.read_on}
        self._running_download = contextlib.ExitStack()

    def read_on(self):
        for block in self._blocks:
            with blaming(block), self._running_download:
                if block.is_run:
                    self._run(block)
                elif block.language == "python":
                    check_python(block.text, self._names)

    def _run(self, block):
        self._provide_datasets(block.text)
        if block.file:
            Path(block.file).write_text(block.text)
        elif block.language == "python":
            code = "\n" * block.line + _WAITING.sub("read_on()", block.text)
            exec(compile(code, block.page, "exec"), self._names)
        elif block.language == "yaml":
            Path("example.yaml").write_text(block.text)
            make_settings("example.yaml")
        elif block.language in SHELLS:
            for command in block.commands():
                self._type(command)

    def _type(self, command):
        check_command(command)
        program, *words = words_of(command)
        if any(word.startswith(("/", "~")) for word in words):
            return  # it would write outside the test's folder
        if program == "printf":
            subprocess.run(["sh", "-c", command], check=True)
        elif program == "flowdc" and words != ["demo"]:  # `datasets` has run the demo
            if words[0] == "resume":
                self._running_download.close()
            run_flowdc(*words)

    def _provide_datasets(self, text):
        if "flowdc-demo" in text and not Path("flowdc-demo").exists():
            shutil.copytree(self._datasets("flowdc-demo"), "flowdc-demo")
        if not (first_use := _PHOTOS.search(text)):
            return
        for folder in filter(Path.is_dir, Path().glob("photos*")):
            shutil.rmtree(folder)
        if re.search(r"flowdc[ .]control", text):
            self._start_download()
        elif "download" not in first_use[0] or re.search("update|retry.failed", first_use[0]):
            shutil.copytree(self._datasets("photos"), "photos")

    def _start_download(self):
        """One that cannot end, since its host stops answering for as long as it lives."""
        self._origin.latency = 3600
        self._running_download.callback(setattr, self._origin, "latency", 0)
        words = [*LOCAL, "photos.parquet", "-o", "photos", "--allow-private", "--timeout", "1h"]
        asked = len(self._origin.requests)
        self._running_download.enter_context(Process(words, Path("download.log")))
        wait_until(lambda: len(self._origin.requests) > asked and flowdc.status("photos").running)
