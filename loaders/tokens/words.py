"""Tokenizing each distinct word once, for tokenizers 0.2x. That spends most of its time on cutting
a text up and on tracking offsets, which its own cache does not spare it."""

import itertools
import string
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import normalizers, pre_tokenizers

from flowdc.loaders.tokens.records import Array, Records

_REMEMBERED = 2 << 20  # characters of words


def _word_ends() -> Array:
    """For each pair of bytes, whether GPT-2's pattern always cuts between them: where a run of
    letters, digits or punctuation ends. An apostrophe may take the next letter, as in `it's`."""
    runs, spaces = [string.ascii_letters, string.digits, string.punctuation], " \t\r\n"
    ends = np.zeros((256, 256), np.bool_)
    for run, other in itertools.product(runs, [*runs, spaces]):
        ends[np.ix_(list(run.encode()), list(other.encode()))] = run != other
    ends[ord("'"), list(string.ascii_letters.encode())] = False
    return ends


_WORD_ENDS = _word_ends()


def keeps_words_apart(tokenizer: Any) -> bool:
    """Whether a text's ids are surely those of its words, where special tokens count as text."""
    cutter, added = tokenizer.pre_tokenizer, tokenizer.get_added_tokens_decoder().values()
    return (
        isinstance(cutter, pre_tokenizers.ByteLevel)
        and cutter.use_regex
        and not cutter.add_prefix_space
        and isinstance(tokenizer.normalizer, normalizers.NFC | None)
        and not getattr(tokenizer.model, "dropout", None)
        and not any(
            token.rstrip or token.single_word or len(_words([token.content])[0]) > 1
            for token in added
            if not token.special
        )
    )


class WordMemory:
    def __init__(self) -> None:
        self._ids: dict[str, bytes] = {}
        self._characters = 0

    def tokenize(
        self, texts: list[str], tokenize: Callable[[list[str]], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """What `tokenize` would return, which is asked only about new words."""
        if self._characters > _REMEMBERED:
            self._ids, self._characters = {}, 0
        words, first_words = _words(texts)
        numbered = words.dictionary_encode()
        distinct = numbered.dictionary.to_pylist()
        new = [word for word in distinct if word not in self._ids]
        ids, lengths = tokenize(new)
        data, ends = ids.tobytes(), [0, *(lengths.cumsum() * ids.itemsize).tolist()]
        self._ids.update(zip(new, (data[a:b] for a, b in itertools.pairwise(ends)), strict=True))
        self._characters += sum(map(len, new))

        known = [self._ids[word] for word in distinct]
        sizes = np.fromiter(map(len, known), np.int64) // ids.itemsize
        vocabulary = Records.of_lengths(np.frombuffer(b"".join(known), ids.dtype), sizes)
        run = vocabulary.take(numbered.indices.to_numpy())
        return run.tokens, np.diff(run.offsets[first_words]) // ids.itemsize


def _words(texts: list[str]) -> tuple[pa.Array, Array]:
    """All the texts' words; and the number of each text's first word, and of words in all."""
    _, offsets, data = pa.array(texts, pa.large_string()).buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1)
    characters = np.frombuffer(data, np.uint8, starts[-1])
    is_cut = np.zeros(len(characters) + 1, np.bool_)
    is_cut[1:-1] = _WORD_ENDS[characters[:-1], characters[1:]]
    is_cut[starts] = True
    cuts = np.flatnonzero(is_cut)
    words = pa.Array.from_buffers(
        pa.large_string(), len(cuts) - 1, [None, pa.py_buffer(cuts), data]
    )
    return words, cuts.searchsorted(starts)
