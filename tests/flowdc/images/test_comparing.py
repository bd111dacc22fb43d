"""Telling copies from look-alikes by their pixels."""

import random

import pytest

from flowdc.images import comparing
from flowdc.images.comparing import are_copies, detail_of, later_copies
from tests.support.pictures import encoded, with_word


@pytest.mark.parametrize("seed", range(4))
def test_each_word_stays_once_at_any_size_and_quality(seed):
    chance = random.Random(seed)
    words, details = chance.choices(["north", "south", "east", "west", "up", ""], k=15), []
    for word in words:
        size = chance.randint(300, 900), chance.randint(250, 700)
        how = {"file_format": chance.choice(["JPEG", "WEBP"]), "quality": chance.randint(40, 95)}
        details.append(detail_of(encoded(with_word(word).resize(size), **how)))
    repeats = [place for place, word in enumerate(words) if word in words[:place]]
    assert list(later_copies(len(words), details.__getitem__)) == repeats


def test_a_copy_that_we_enlarged_is_compared_at_the_size_that_it_came_in():
    sharp = with_word("north")
    blurred = encoded(sharp.resize((100, 75)).resize(sharp.size))
    assert not are_copies(detail_of(encoded(sharp)), detail_of(blurred))
    assert are_copies(detail_of(encoded(sharp)), detail_of(blurred, None, 100 * 75))


def test_a_crowd_of_look_alikes_has_a_linear_cost(monkeypatch):
    monkeypatch.setattr(comparing, "_REMEMBERED", 5)
    words, loads = [*"ABCDEFGHIJKLMNOPRST", "S"], []
    details = [detail_of(encoded(with_word(word * 3))) for word in words]
    assert list(later_copies(len(words), lambda n: loads.append(n) or details[n])) == [19]
    assert len(loads) <= 4 * len(words)
