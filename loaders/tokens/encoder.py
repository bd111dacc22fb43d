"""Texts to records, and what the config needs of the vocabulary."""

import functools
import hashlib
import itertools
import pickle
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowdc.errors import InputError
from flowdc.format.digests import json_digest
from flowdc.loaders.tokens.config import TrainingDataLoaderConfig
from flowdc.loaders.tokens.records import Array, Records
from flowdc.loaders.tokens.tokenizing import adapt


def digest(value: object) -> str:
    return json_digest(value, sort_keys=True)[:32]


class Encoder:
    def __init__(self, tokenizer: Any, config: TrainingDataLoaderConfig) -> None:
        self._adapter = adapt(tokenizer)
        self._as_text = config.special_tokens_as_text is not False
        vocabulary: dict[str, int] = self._adapter.tokenizer.get_vocab()
        self.vocabulary_digest = digest(vocabulary)
        highest = max(vocabulary.values(), default=0)
        if highest > np.iinfo(config.token_dtype).max:
            raise InputError(
                f"token_dtype {config.token_dtype} cannot hold this tokenizer's ids, which go up "
                f"to {highest:,}. Use {'uint16' if highest < 2**16 else 'int32'} or int64."
            )
        self.dtype = np.dtype("<u2" if highest < 2**16 else "<u4")

        def look_up(key: str) -> int:
            if (token := getattr(config, key)) not in vocabulary:
                raise InputError(
                    f"{key} {token!r} is not in the tokenizer's vocabulary. Name a token that is, "
                    "or add it with tokenizer.add_special_tokens()."
                )
            return vocabulary[token]

        self._bos = look_up("bos_token") if config.add_bos else None
        self._eos = look_up("eos_token") if config.add_eos else None
        pad_key = "eos_token" if config.pad_token is None else "pad_token"
        self.pad = look_up(pad_key) if config.pads else 0
        self.special_token_use = [self._bos, self._eos, self._as_text]
        added = sorted(self._adapter.added_tokens.items())
        self._specials = {number: token.content for number, token in added if token.special}
        # Some models make a special token even of its text, as T5's does with `</s>`.
        self._kept_whole = [
            token
            for number, token in self._specials.items()
            if self._as_text and number in self._adapter.tokenize([token], True)[0]
        ]

    @functools.cached_property
    def identity(self) -> str:
        """Changes with anything that can change the ids of a text."""
        definition = hashlib.sha256(pickle.dumps(self._adapter.tokenizer, protocol=4)).hexdigest()
        return digest([definition, self.special_token_use, *self._kept_whole])

    def split_at_special(self, text: str) -> tuple[str, list[int]]:
        """What comes before the first special token that `text` names, and the ids of the rest."""
        start = min((text.index(t) for t in self._specials.values() if t in text), default=None)
        if start is None:
            return text, []
        return text[:start], self._adapter.tokenize([text[start:]], False)[0].tolist()

    def encode(self, texts: list[str], suffix: Sequence[int], threads: bool = False) -> Records:
        """`suffix` comes after each text, before its EOS."""
        tokens, lengths = self._tokenize(texts, threads)
        tokens = tokens.astype(self.dtype)
        if self._bos is not None:
            tokens = np.insert(tokens, lengths.cumsum() - lengths, self._bos)
            lengths += 1
        for last in [*suffix, *([] if self._eos is None else [self._eos])]:
            tokens = np.insert(tokens, lengths.cumsum(), last)
            lengths += 1
        return Records.of_lengths(tokens, lengths)

    def _tokenize(self, texts: list[str], threads: bool) -> tuple[Array, Array]:
        if not (self._kept_whole and texts):
            return self._adapter.tokenize(texts, self._as_text, threads)
        # Such a token is cut after its first character, and the two sides are tokenized apart.
        tokens_kept = re.compile("|".join(map(re.escape, self._kept_whole)))
        cuts = [_cut(text, tokens_kept) for text in texts]
        tokens, lengths = self._adapter.tokenize([p for cut in cuts for p in cut], True, threads)
        return tokens, np.add.reduceat(lengths, np.cumsum([0, *map(len, cuts[:-1])]))


def _cut(text: str, token: re.Pattern[str]) -> list[str]:
    places = [0, *(match.start() + 1 for match in token.finditer(text)), None]
    return [text[start:end] for start, end in itertools.pairwise(places)]
