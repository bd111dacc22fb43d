import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.format.info import Choice
from flowdc.manager.planning.revisions.chosen_rows import choose_rows
from flowdc.manager.planning.revisions.matching import NEW, Matcher, MatchRules
from flowdc.manager.scratch_database import scratch_database

URLS = st.lists(st.sampled_from([None, *"abcdefgh"]), min_size=1, max_size=600)


def partitions_of(urls, size=50):
    texts = pa.array(urls, pa.string())
    table = pa.table({"row": range(len(urls)), "url": texts, "host": texts})
    return [table.slice(start, size) for start in range(0, len(urls), size)]


def fates_of(new, old, scratch, size=50):
    rules = MatchRules(has_choices=False, keeps_unchosen=False, first_new_key=len(old))
    with scratch_database(scratch) as database:
        matcher = Matcher(database, rules)
        matcher.match(partitions_of(new, size), partitions_of(old, size))
        return [fate for _, table in matcher.fates() for fate in table.to_pylist()]


def test_a_sample_has_its_size_even_if_all_urls_are_one(tmp_path):
    with scratch_database(tmp_path) as database:
        choose_rows(database, lambda: iter(partitions_of(["a"] * 99)), [Choice(sample=7)], 0)
        assert database.first("SELECT count(DISTINCT row) FROM chosen") == 7


@settings(max_examples=25)
@given(URLS, URLS)
def test_rows_pair_by_url_in_order_and_the_rest_get_the_next_keys(tmp_path_factory, old, new):
    unpaired, next_key = list(enumerate(old)), len(old)
    for url, fate in zip(new, fates_of(new, old, tmp_path_factory.mktemp("scratch")), strict=True):
        if pair := next((pair for pair in unpaired if pair[1] == url), None):
            unpaired.remove(pair)
            assert fate["key"] == pair[0] == 50 * fate["partition"] + fate["old_position"]
        else:
            assert (fate["key"], fate["partition"]) == (next_key, NEW)
            next_key += 1


def test_new_keys_count_on_across_many_rows(tmp_path):
    urls = list(map(str, range(150_000)))
    assert [fate["key"] for fate in fates_of(urls, urls[:1], tmp_path, 9000)] == [*range(150_000)]
