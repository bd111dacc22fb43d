"""The two interfaces of `tokenizers`, 0.2x and 1.x, behind one.

Neither changes the caller's tokenizer, nor applies its truncation, padding or post-processor.
"""

import copy
import functools
import itertools
from typing import Any

import numpy as np
import tokenizers

from flowdc.errors import InputError
from flowdc.loaders.tokens.records import Array
from flowdc.loaders.tokens.words import WordMemory, keeps_words_apart

# Short texts are tokenized twice as fast in groups, with a marker after each. The marker is ASCII's
# unit separator: a wider character would make Python widen the whole group.
_MARKER = "\x1f"
_SHORT_TEXT = 400
_GROUP = 128


class ClassicAdapter:
    """tokenizers 0.2x. It always uses threads."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = copy.deepcopy(tokenizer)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.added_tokens = self.tokenizer.get_added_tokens_decoder()
        self._words = WordMemory() if keeps_words_apart(self.tokenizer) else None

    def tokenize(
        self, texts: list[str], specials_as_text: bool, threads: bool = False
    ) -> tuple[Array, Array]:
        """All the ids, and how many each text has."""
        self.tokenizer.encode_special_tokens = specials_as_text
        if self._words and specials_as_text:
            return self._words.tokenize(texts, self._run)
        return self._run(texts)

    def _run(self, texts: list[str]) -> tuple[Array, Array]:
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids = itertools.chain.from_iterable(encoding.ids for encoding in encodings)
        lengths = np.fromiter(map(len, encodings), np.int64)
        return np.fromiter(ids, np.uint32, lengths.sum()), lengths


class CompiledAdapter:
    """tokenizers 1.x."""

    def __init__(self, tokenizer: Any) -> None:
        editable = isinstance(tokenizer, tokenizers.Tokenizer)
        self.tokenizer = tokenizer.compile() if editable else tokenizer
        self.added_tokens = self.tokenizer.added_tokens
        self._marking = None
        # The stretches between added tokens are tokenized apart. Only a normalizer can tell such
        # a stretch from a whole text.
        if editable and tokenizer.normalizer is None and tokenizer.piece_normalizer is None:
            marking = copy.copy(tokenizer)
            marking.add_tokens([_MARKER])
            self._marking = marking.compile()

    def tokenize(
        self, texts: list[str], specials_as_text: bool, threads: bool = False
    ) -> tuple[Array, Array]:
        """All the ids, and how many each text has. Threads end sooner, but cost more CPU time."""
        sample = texts[::8]
        if self._marking and sum(map(len, sample)) < _SHORT_TEXT * len(sample):
            groups = (texts[first : first + _GROUP] for first in range(0, len(texts), _GROUP))
            joined = [_MARKER.join([*group, ""]) for group in groups]
            ids, _ = _run(self._marking, joined, specials_as_text, threads)
            is_marker = ids == self._marking.token_to_id(_MARKER)
            if len(ends := np.flatnonzero(is_marker)) == len(texts):  # or a text has one itself
                return ids[~is_marker], np.diff(ends, prepend=-1) - 1
        return _run(self.tokenizer, texts, specials_as_text, threads)


def _run(
    tokenizer: Any, texts: list[str], specials_as_text: bool, threads: bool
) -> tuple[Array, Array]:
    options = {
        "add_special_tokens": False,
        "encode_special_tokens": specials_as_text,
        "padding": None,
        "truncation": None,
    }
    if threads:
        encodings = tokenizer.encode_batch(texts, **options)
    else:
        encodings = map(functools.partial(tokenizer.encode, **options), texts)
    # Narrowed one by one, the 64-bit copies never leave the processor's cache.
    arrays = [np.from_dlpack(encoding.ids_dlpack).astype(np.uint32) for encoding in encodings]
    ids = np.concatenate(arrays or [np.empty(0, np.uint32)])
    return ids, np.fromiter(map(len, arrays), np.int64)


def adapt(tokenizer: Any) -> ClassicAdapter | CompiledAdapter:
    compiled_type = getattr(tokenizers, "CompiledTokenizer", None)
    if not isinstance(tokenizer, (tokenizers.Tokenizer, compiled_type or ())):
        raise InputError(
            f"The tokenizer must be a tokenizers.Tokenizer, not {type(tokenizer).__name__}. Load "
            "one with Tokenizer.from_file(), or pass a transformers tokenizer's backend_tokenizer."
        )
    return (CompiledAdapter if compiled_type else ClassicAdapter)(tokenizer)
