"""Storing a text as UTF-8, whatever its host wrote it in."""

import codecs
import hashlib
import re
from pathlib import Path

from flowdc.encoding import WESTERN, codec_of
from flowdc.worker.http.body import Body, Spool, chunks_of
from flowdc.worker.shard.writer import Item

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SAMPLE = 65_536  # bytes
_OWN_DECLARATION = re.compile(
    rb"""<(?:meta|\?xml)\b[^>]*(?:charset|encoding)=["']?([\w.:-]+)""", re.I
)
# UTF-16 and ISO-2022 may pass for ASCII, but have these.
_ESCAPES = re.compile(rb"[\0\x1b]")
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")


def in_utf8(item: Item, folder: Path) -> Item:
    """`item` itself if it is UTF-8 already. A large text is converted into a spool in `folder`."""
    if not (codec := _source_codec(item.body, item.charset)):
        return item
    digest, body = hashlib.sha256(), Spool(folder) if isinstance(item.body, Spool) else None
    pieces = list[bytes]()
    for text in codecs.iterdecode(chunks_of(item.body), codec, "replace"):
        digest.update(piece := text.encode(errors="replace"))
        (pieces if body is None else body).append(piece)
    fields = {"original_sha256": item.sha256} | (item.ledger_fields or {})
    converted = b"".join(pieces) if body is None else body
    return Item(converted, item.content_type, digest.hexdigest(), None, "utf-8", fields)


def _source_codec(body: Body, charset: str | None) -> str | None:
    """None for UTF-8 without a flaw. Hosts often declare another charset for that."""
    head = body[:_SAMPLE]
    declared = codec_of(charset) if charset else None
    if declared and declared.startswith(("utf-16", "utf-32", "iso2022")) and _ESCAPES.search(head):
        return _marked(head) or declared
    if (flaw := _first_flaw(body)) is None:
        return None
    if marked := _marked(head):
        return marked
    # A stray byte in UTF-8 must not garble the rest.
    text = body[max(0, flaw - _SAMPLE) : flaw + 2 * _SAMPLE].decode(errors="replace")
    flaws = text.count("\ufffd")
    if len(text) - len(text.encode("ascii", "ignore")) > 3 * flaws:
        return "utf-8"
    if declared and declared != "utf-8":
        return declared
    own = _OWN_DECLARATION.search(head, 0, 4096)
    if own and (codec := codec_of(own[1].decode())) and not codec.startswith("utf"):
        return codec
    return _guess(head if flaw < _SAMPLE // 2 else body[flaw : flaw + _SAMPLE])


def _marked(head: bytes) -> str | None:
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def _first_flaw(body: Body) -> int | None:
    """About where the body stops being UTF-8."""
    decoder, offset = codecs.getincrementaldecoder("utf-8")(), 0
    for chunk in chunks_of(body):
        try:
            decoder.decode(chunk, final=offset + len(chunk) == len(body))
        except UnicodeDecodeError as error:
            return max(0, offset + error.start - 3)
        offset += len(chunk)
    return None


def _guess(sample: bytes) -> str:
    """Western text has its accents one by one. Other scripts come in runs."""
    from charset_normalizer import from_bytes

    runs = _NOT_ASCII.findall(sample)
    if sum(map(len, runs)) <= 2 * len(runs):
        return WESTERN
    # The sample may begin or end within a character, and a line does not.
    lines = sample[sample.find(b"\n") + 1 : sample.rfind(b"\n") + 1]
    match = from_bytes(lines if len(sample) == _SAMPLE and lines else sample).best()
    return match.encoding if match else WESTERN
