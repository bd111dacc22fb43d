"""Texts to records, and what the config needs of the vocabulary."""

import functools
import hashlib
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowdc.errors import InputError
from flowdc.format.digests import json_digest
from flowdc.loaders.tokens.config import TrainingDataLoaderConfig
from flowdc.loaders.tokens.records import Records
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

    @functools.cached_property
    def identity(self) -> str:
        """Changes with anything that can change the ids of a text."""
        definition = hashlib.sha256(pickle.dumps(self._adapter.tokenizer, protocol=4)).hexdigest()
        return digest([definition, self.special_token_use])

    def split_at_special(self, text: str) -> tuple[str, list[int]]:
        """What comes before the first special token that `text` names, and the ids of the rest."""

        def names_one(part: str) -> bool:
            named, spelled = (self._adapter.tokenize([part], flag)[0] for flag in (False, True))
            return not np.array_equal(named, spelled)

        for end in range(1, len(text) + 1):
            if names_one(text[:end]):
                start = max(at for at in range(end) if names_one(text[at:end]))
                return text[:start], self._adapter.tokenize([text[start:]], False)[0].tolist()
        return text, []

    def encode(self, texts: list[str], suffix: Sequence[int], threads: bool = False) -> Records:
        """`suffix` comes after each text, before its EOS."""
        tokens, lengths = self._adapter.tokenize(texts, self._as_text, threads)
        tokens = tokens.astype(self.dtype)
        if self._bos is not None:
            tokens = np.insert(tokens, lengths.cumsum() - lengths, self._bos)
            lengths += 1
        for last in [*suffix, *([] if self._eos is None else [self._eos])]:
            tokens = np.insert(tokens, lengths.cumsum(), last)
            lengths += 1
        return Records.of_lengths(tokens, lengths)
