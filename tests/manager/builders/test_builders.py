import datetime
import gzip
import shlex
import zipfile

import pyarrow.parquet as pq
import pytest

from flowdc.cli import main
from tests.support.manifests import planned

INATURALIST = {
    "taxa": """
        taxon_id|ancestry|rank_level|rank|name|active
        1||70|kingdom|Animalia|true
        2|1|30|family|Apidae|true
        3|1/2|20|genus|Apis|true
        4|1/2/3|15|subgenus|Apis|true
        5|1/2/3/4|10|species|Apis mellifera|true
        6|1/2/3/4/5|5|subspecies|Apis mellifera "carnica|true
        7|1|20|genus|Morus|true
        8|1/7|10|species|Morus bassanus|true
        9|1|30|family|Apidae|false
        21||70|kingdom|Plantae|true
        22|21|20|genus|Morus|true
        23|21/22|10|species|Morus alba|true
    """,
    "observers": """
        observer_id|login|name
        1|user_one|"Bee" O'Keeper
        2|user_two|
    """,
    "observations": """
        observation_uuid|observer_id|latitude|longitude|positional_accuracy|taxon_id|quality_grade|observed_on
        a|1|40.5|-100.5|10|5|research|2020-01-31
        b|2|-17|179||6|research|2021-06-01
        c|1|50|8||3|needs_id|2022-01-01
        d|1|56|-3||8|research|2019-01-01
        e|3||||23|casual|
        f|1|||||casual|
    """,
    "photos": """
        photo_uuid|photo_id|observation_uuid|observer_id|extension|license|width|height|position
        p|10|a|1|jpg|CC-BY|800|600|0
        p|2|a|1|jpeg|CC-BY-NC|800|600|1
        p|3|b|2|png|CC0|||0
        p|4|c|1|jpg|CC-BY|800|600|0
        p|5|d|1|jpg|CC-BY|800|600|0
        p|6|e|3|jpg|CC-BY-SA|800|600|0
        p|7|f|1|jpg|CC-BY|800|600|0
    """,
}
GBIF = {
    "occurrence.txt": """
        gbifID|license|eventDate|decimalLatitude|decimalLongitude|kingdom|order|genus|species|sex
        1|CC0_1_0|2020-05-01T10:00:00|40|-100|Animalia|Hymenoptera|Apis|Apis mellifera|"female
        2|CC_BY_4_0|2021-02-03/2021-02-04|50|8|Plantae|Rosales|Morus||
        3|CC_BY_4_0|2022|||Animalia|Suliformes|Morus|Morus bassanus|
    """,
    "multimedia.txt": """
        gbifID|type|format|identifier|title|creator|license|rightsHolder
        1|StillImage|image/jpeg|http://m.example/1|"a bee|A|http://creativecommons.org/licenses/by-nc/4.0/|Museum
        1|Sound|audio/mpeg|http://m.example/2|12" away|A|CC_BY_4_0|
        2||image/png|http://m.example/3||B|http://creativecommons.org/publicdomain/zero/1.0/|
        2|StillImage|image/png|||B||
    """,
}


def tsv(text):
    return "".join(line.strip().replace("|", "\t") + "\n" for line in text.strip().split("\n"))


@pytest.fixture
def sources(tmp_path):
    folder = tmp_path / "o'clock [1]"
    folder.mkdir()
    for table, text in INATURALIST.items():
        (folder / f"{table}.csv.gz").write_bytes(gzip.compress(tsv(text).encode()))
    with zipfile.ZipFile(folder / "gbif.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in GBIF.items():
            archive.writestr(name, tsv(text))
    return {"inaturalist": folder, "gbif": folder / "gbif.zip"}


@pytest.fixture
def build(sources, capsys):
    """The manifest's rows, or the message of a refusal."""

    def build(source, flags=""):
        output = sources["inaturalist"] / "built" / "m.parquet"
        output.unlink(missing_ok=True)
        words = ["manifest", source, str(sources[source]), "-o", str(output), *shlex.split(flags)]
        status = main(words)
        assert (status, list(output.parent.glob("*"))) in ((0, [output]), (2, []))
        return capsys.readouterr().err if status else pq.ParquetFile(output).read().to_pylist()

    return build


def test_photos_get_their_url_species_licence_and_credit(build, sources, tmp_path):
    rows = {row["photo_id"]: row for row in build("inaturalist", "--size large")}
    assert [(photo, row["label"]) for photo, row in rows.items()] == [
        (2, "Apis mellifera"),
        (3, "Apis mellifera"),
        (4, None),
        (5, "Morus bassanus"),
        (6, "Morus alba"),
        (7, None),
        (10, "Apis mellifera"),
    ]
    assert rows[2]["url"] == "https://inaturalist-open-data.s3.amazonaws.com/photos/2/large.jpeg"
    assert rows[2]["attribution"] == '© "Bee" O\'Keeper, some rights reserved (CC-BY-NC)'
    assert rows[2]["observed_on"] == datetime.date(2020, 1, 31)
    assert rows[3]["attribution"] == "user_two, no rights reserved (CC0)"
    assert (rows[3]["taxon_name"], rows[3]["family"]) == ('Apis mellifera "carnica', "Apidae")
    plan, _ = planned(sources["inaturalist"] / "built", tmp_path / "plan")
    assert (plan.rows, plan.hosts, len(plan.classes)) == (7, 1, 3)


@pytest.mark.parametrize(
    ("flags", "photos"),
    [
        ("--taxon apidae", [2, 3, 4, 10]),
        ("--taxon Apis --taxon 22", [2, 3, 4, 6, 10]),
        ("--quality-grade research --license cc-by --license CC0", [3, 5, 10]),
        ("--since 2020-01-31 --until 2021-06-01", [2, 3, 10]),
        ("--bbox -125 24 -66 49", [2, 10]),
        ("--bbox 170 -90 -100 90", [2, 3, 10]),
        ("--min-per-class 2", [2, 3, 10]),
        ("""--where "position = 0 AND genus LIKE 'Ap%' -- first photos" """, [3, 4, 10]),
    ],
)
def test_filters(build, flags, photos):
    assert [row["photo_id"] for row in build("inaturalist", flags)] == photos


def test_large_classes_are_sampled_by_the_seed(build):
    flags = "--taxon 'Apis mellifera' --max-per-class 1 --seed"
    samples = [build("inaturalist", f"{flags} {seed}") for seed in (0, 0, 1, 2, 3)]
    assert {len(sample) for sample in samples} == {1}
    assert samples[0] == samples[1]
    assert len({sample[0]["photo_id"] for sample in samples}) > 1


def test_one_name_in_two_kingdoms_makes_two_classes(build):
    labels = {row["label"] for row in build("inaturalist", "--rank genus")}
    assert labels == {"Apis", "Morus (Animalia)", "Morus (Plantae)", None}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--taxon Morus", "7 (genus, in Animalia), 22 (genus, in Plantae)"),
        ('--taxon "Apis melifera\'"', 'nearest name is "Apis mellifera"'),
        ("--rank specie", "--rank one of"),
        ("--where 'colour = 1'", "Its columns are: url, label"),
        ("--where 'width >'", "--where cannot be used"),
        ("--since 2030-01-01", "No item passes"),
        ("--bbox 0 95 1 96", "WEST SOUTH EAST NORTH"),
        ("--min-per-class 3 --max-per-class 2", "Swap them"),
    ],
)
def test_wrong_calls_are_explained(build, flags, message):
    assert message in build("inaturalist", flags)


def test_damaged_and_missing_files_are_named(build, sources):
    photos = sources["inaturalist"] / "photos.csv.gz"
    content = tsv(INATURALIST["photos"]).encode()
    many = content + b"".join(b"p\t%d\ta\t1\tjpg\tCC0\t1\t1\t0\n" % n for n in range(200_000))
    for damaged in (gzip.compress(content + b"p\t8\n"), gzip.compress(many, 1)[:-5000]):
        photos.write_bytes(damaged)
        assert "photos.csv.gz" in build("inaturalist")
    photos.write_bytes(gzip.compress(content.replace(b"\t", b",")))
    assert "has no column photo_id" in build("inaturalist")
    photos.unlink()
    assert "has no photos.csv.gz" in build("inaturalist")


def test_gbif_keeps_still_images_with_their_occurrences(build):
    bee, tree = build("gbif")
    assert (bee["url"], bee["label"]) == ("http://m.example/1", "Apis mellifera")
    assert (bee["attribution"], bee["record_license"]) == ("Museum", "CC0_1_0")
    assert (tree["label"], tree["attribution"]) == (None, "B")
    assert tree["observed_on"] == datetime.date(2021, 2, 3)


@pytest.mark.parametrize(
    ("flags", "items"),
    [
        ("--media audio", "2"),
        ("--media any --taxon hymenoptera", "12"),
        ("--media any --license CC-BY --license CC0", "23"),
        ("--license CC-BY-NC --until 2020-05-01", "1"),
        ("--rank order --min-per-class 1 --bbox 0 0 10 60", "3"),
        ("--where \"sex LIKE '%female'\"", "1"),
    ],
)
def test_gbif_filters(build, flags, items):
    assert "".join(row["url"][-1] for row in build("gbif", flags)) == items


def test_gbif_takes_an_unpacked_archive_and_explains_other_files(build, sources, tmp_path):
    zipped, rows = sources["gbif"], build("gbif")
    with zipfile.ZipFile(zipped) as archive:
        archive.extractall(tmp_path / "unpacked")
    zipped.write_bytes(zipped.read_bytes()[:-40])
    assert "not a whole zip file" in build("gbif")
    sources["gbif"] = tmp_path / "unpacked"
    assert build("gbif") == rows
    (tmp_path / "unpacked" / "multimedia.txt").unlink()
    assert "Darwin Core Archive" in build("gbif")
