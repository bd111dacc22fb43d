import gzip
import sys
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.format.outcomes import Rejected
from flowdc.worker.http.decoding import decoder_for
from tests.support.origin import photo

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PACKERS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
    ("aws-chunked, GZIP", zstd.compress),
    ("gzip, gzip", lambda data: gzip.compress(gzip.compress(data))),
    ("br, gzip", lambda data: gzip.compress(brotli.compress(data, quality=1))),
]


def pieces(label, packed, step=1 << 30, is_gzip_file=False):
    decoder = decoder_for(label, is_gzip_file)
    for at in range(0, len(packed), step):
        yield from decoder.decode(packed[at : at + step], is_last=False)
    yield from decoder.decode(b"", is_last=True)


def decoded(*arguments, **more):
    return b"".join(pieces(*arguments, **more))


@given(st.sampled_from(PACKERS), st.binary(min_size=1, max_size=300), st.integers(1, 90))
def test_any_split_gives_the_same_bytes(packer, body, step):
    assert decoded(packer[0], packer[1](body), step) == body


@given(
    st.sampled_from([PACKERS[0], PACKERS[4]]),
    st.lists(st.binary(max_size=200), min_size=1, max_size=3),
    st.integers(1, 90),
    st.integers(0, 100),
)
def test_members_are_joined_and_padding_is_dropped(packer, members, step, padding):
    packed = b"".join(map(packer[1], members)) + bytes(padding)
    assert decoded(packer[0], packed, step) == b"".join(members)


@pytest.mark.parametrize("label", ["gzip", "deflate", "br", "zstd"])
@pytest.mark.parametrize("item", [photo(1, 500), b"Plain words, as they are. " * 20])
def test_a_body_that_already_is_the_item_is_kept(label, item):
    assert decoded(label, item) == decoded(label, item, 100) == item


@pytest.mark.parametrize("missing", range(1, 12))
def test_gzip_may_lack_its_trailer_but_none_of_its_data(missing):
    packed = gzip.compress(item := photo(1, 500))[:-missing]
    if missing <= 8:
        assert decoded("gzip", packed, 70) == item
    else:
        with pytest.raises(Rejected, match="ends early"):
            decoded("gzip", packed, 70)


def test_a_label_that_is_given_twice_for_one_layer_does_no_harm():
    assert decoded("gzip,gzip", gzip.compress(photo(1))) == photo(1)


def test_a_gzip_file_stays_one():
    file = gzip.compress(b"a table")
    assert decoded("gzip", file, is_gzip_file=True) == file
    assert decoded("gzip", gzip.compress(file), is_gzip_file=True) == file


@pytest.mark.parametrize(("label", "pack"), PACKERS)
def test_a_bomb_comes_in_small_pieces_and_a_cut_is_noticed(label, pack):
    sizes = [len(piece) for piece in pieces(label, pack(bytes(10_000_000)))]
    assert sum(sizes) == 10_000_000
    assert max(sizes) < 2_500_000
    with pytest.raises(Rejected) as caught:
        decoded(label, pack(photo(1, 500))[:-20])
    assert caught.value.reason == "cut_short"


def test_endless_empty_blocks_are_refused():
    with pytest.raises(Rejected, match="holds no data"):
        decoded("deflate", b"\0\0\0\xff\xff" * 1_000_000, 100_000)
