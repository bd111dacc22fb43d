"""Random updates, removals, kills and repairs, while links die. LIFE_SEEDS runs more of them.

The dataset must always end as a plain model says: each row has the item of its URL, or else, if
that is dead, the sample that it had before. No sample changes its split or class, and no file that
would be published has a signature, a condition, or a trace of a row that was taken down.
"""

import base64
import hashlib
import json
import os
import random
from collections import Counter

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.manager.removal import remove
from tests.support.exported import FORMATS, KeptExport
from tests.support.living import FLAGS, OPTIONS, run_and_die, stock_samples
from tests.support.origin import photo, reply
from tests.support.steady import Steady
from tests.support.traces import published_traces

ID_SPELLINGS = [int, float, str, "{}.0".format]
MD5_SPELLINGS = [bytes.hex, lambda d: d.hex().upper(), lambda d: base64.b64encode(d).decode()]


class Life:
    """A manifest's rows by id, and the samples that the dataset should have of them."""

    def __init__(self, chance, origin, folder):
        self.chance, self.origin, self.folder, self.out = chance, origin, folder, folder / "out"
        self.has_md5 = chance.random() < 0.5
        self.rows, self.samples, self.keys = {}, {}, {}
        self.dead, self.taken_down, self.asked_before_kills = set(), set(), Counter()
        self.withdrawn, self.traces, self.signature = None, {"SECRET", "her request"}, ""
        self.steady, self.fetched = Steady(), {}
        self.add_rows(range(20))
        answer = origin._answer

        def answer_if_signed(target):
            path, _, query = target.partition("?")
            return answer(path) if query == self.signature else reply(403)

        origin._answer = answer_if_signed

    def add_rows(self, ids):
        for id in ids:
            row = {
                "label": f"sort{id % 7}x",
                "caption": f"photo {id}.",
                "maker": f"maker {id % 7}.",
            }
            self.rows[id] = row | {"picture": id, "path": f"/photo/{id}.jpg"}

    def edit_manifest(self, step):
        chance = self.chance
        self.rows = {id: row for id, row in self.rows.items() if chance.random() > 0.15}
        for id in chance.sample(sorted(self.rows), 6):
            picture, name = self.rows[id]["picture"], f"{id}-{step}"
            edits = [
                {"label": chance.choice(["bat", "eel"])},
                {"caption": f"fix {step} of {id}."},
                {"picture": name, "path": f"/photo/{name}.jpg", "caption": f"other {name}."},
                {"path": f"/mirror{step}/photo/{picture}.jpg"},
            ]
            self.rows[id] = row = self.rows[id] | chance.choice(edits)
            if row["path"] not in self.dead:
                self.origin.answers[row["path"]] = [reply(200, photo(row["picture"]))]
        self.add_rows(range(100 * step, 100 * step + chance.randrange(1, 9)))

    def let_links_die(self):
        for row in self.rows.values():
            if self.chance.random() < 0.25:
                self.dead.add(row["path"])
                self.origin.answers[row["path"]] = [reply(404)]

    def save_manifest(self):
        """With its columns spelt and ordered anew, as another program might save it."""
        chance, table = self.chance, []
        spell_id, spell_md5 = chance.choice(ID_SPELLINGS), chance.choice(MD5_SPELLINGS)
        self.signature = f"sv=1&sig=SECRET{chance.randrange(2)}"
        for id, row in self.rows.items():
            cells = {"id": spell_id(id), "url": f"{self.origin.url}{row['path']}?{self.signature}"}
            cells |= {name: row[name] for name in ("label", "caption", "maker")}
            if self.has_md5:
                cells["md5"] = spell_md5(hashlib.md5(photo(row["picture"])).digest())
            table.append(cells)
        chance.shuffle(table)
        table = pa.Table.from_pylist(table)
        if chance.random() < 0.3:
            table = table.append_column(chance.choice(["year", "Year"]), pa.repeat(7, len(table)))
        table = table.select(chance.sample(table.column_names, table.num_columns))
        write, suffix = chance.choice([(pq.write_table, "parquet"), (pa.csv.write_csv, "csv")])
        write(table, path := self.folder / f"manifest.{suffix}")
        return path

    def expect_takedowns(self):
        self.taken_down |= {id for id, row in self.rows.items() if row["maker"] == self.withdrawn}
        for id in self.taken_down:
            for form in filter(None, [self.rows.get(id), self.samples.pop(id, None)]):
                self.traces |= {form["path"], form["caption"], photo(form["picture"])}

    def expect_download(self):
        self.expect_takedowns()
        before, self.samples = self.samples, {}
        for id, row in self.rows.items():
            old = before.get(id)
            is_same = (
                old
                and old["picture" if self.has_md5 else "path"]
                == (row["picture" if self.has_md5 else "path"])
            )
            sample = row if is_same or row["path"] not in self.dead else old
            if sample and id not in self.taken_down:
                self.samples[id] = sample

    def kill_during(self, most_changes, *words):
        """The command is killed, and then perhaps a repair too. A repair that ends may follow."""
        before = Counter(self.origin.seen)
        if run_and_die(self.out, self.chance.randrange(most_changes), *words):
            self.asked_before_kills += self.origin.seen - before
            if self.chance.random() < 0.3:
                run_and_die(self.out, self.chance.randrange(12), "verify", self.out, "--repair")
            if self.chance.random() < 0.7:
                assert not flowdc.verify(self.out, repair=True).damaged

    def check(self):
        found = {}
        for key, sample in stock_samples(self.out).items():
            fields = sample["json"]
            id = int(float(json.loads(fields["metadata"])["id"]))
            assert id not in found and self.keys.setdefault(id, key) == key
            found[id] = fields["url"], sample["jpg"], fields["label"], sample["txt"].decode()
        assert found == {
            id: (self.origin.url + s["path"], photo(s["picture"]), s["label"], s["caption"])
            for id, s in self.samples.items()
        }
        assert len(set(self.keys.values())) == len(self.keys)
        status = flowdc.status(self.out)
        assert status.finished and flowdc.verify(self.out).ok
        assert (status.rows, status.successes) == (len(self.rows), len(self.samples))
        # Dead links have a working URL asked for again, to test the host. No item comes twice.
        asked = self.origin.seen - self.asked_before_kills
        repeats = sum(count - 1 for path, count in asked.items() if path not in self.dead)
        assert repeats <= sum(self.origin.seen[path] for path in self.dead)
        for line in flowdc.read_ledger(self.out).query("reason == 'ok'").itertuples():
            assert self.fetched.setdefault((line.key, line.url), line.fetched_at) == line.fetched_at
        self.steady.check(self.out)
        flowdc.report(self.out)
        assert not published_traces(self.out, *self.traces)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LIFE_SEEDS", 2))))
def test_a_dataset_loses_and_swaps_no_item(origin, tmp_path, seed):
    chance = random.Random(seed)
    life, out = Life(chance, origin, tmp_path), tmp_path / "out"
    hashed = {"hash_col": "md5"} if life.has_md5 else {}
    flowdc.download(
        life.save_manifest(), out, chunk_size=8, where="maker != 'SECRET'", **hashed, **OPTIONS
    )
    life.expect_download()
    life.check()
    # Its name begins as the dataset's does, so that a kill may fall into its change too.
    export = KeptExport(out, tmp_path / "out-export", FORMATS[(seed + 1) % len(FORMATS)])
    exported = {id: row["maker"] for id, row in life.rows.items()}
    for step, is_update in enumerate(chance.sample([True, True, False], 3), 1):
        if is_update:
            life.edit_manifest(step)
            life.let_links_die()
            manifest = life.save_manifest()
            words = ["download", manifest, "-o", out, "--update", "--id-col", "id", "--yes"]
            life.kill_during(70, *words, *FLAGS)
            flowdc.download(manifest, out, update=True, id_col="id", yes=True, **OPTIONS)
            life.expect_download()
        else:
            life.let_links_die()
            ids = chance.sample(sorted(life.samples), 2)
            urls = [origin.url + life.samples[id]["path"] for id in ids]
            life.withdrawn = life.rows[ids[0]]["maker"]
            life.taken_down.update(ids)
            life.traces.add(life.withdrawn)
            sort = f"sort{ids[0] % 7}x"  # only this maker has pictures of that class
            if any(row["label"] == sort for row in life.rows.values()):
                life.traces.add(sort)
            life.expect_takedowns()
            where = f"maker = '{life.withdrawn}'"
            (listed := tmp_path / "urls.txt").write_text("\n".join(urls))
            words = ["--urls", listed, "--where", where, "--why", "her request", "--quiet"]
            life.kill_during(25, "remove", out, *words)
            assert remove(out, where=where, urls=urls, why="her request", quiet=True).ok
            gone = [i for i in exported if i in life.taken_down or exported[i] == life.withdrawn]
            export.check({life.keys[id] for id in gone}, *life.traces)
        life.check()
