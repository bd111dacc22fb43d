"""A text file as blocks of whole lines, whatever its encoding and line ends."""

import codecs
import re
from collections.abc import Generator

from flowdc.errors import InputError
from flowdc.manager.manifests.sources import Source

BLOCK_BYTES = 4 << 20
MAX_ROW_LENGTH = 16_000_000  # in characters

_START_BYTES = 1 << 16
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WRAPPING = re.compile(r'^(?:```\w*|"?sep=."?)$', re.MULTILINE)  # from Markdown; for Excel

# What other encodings look like when they are read as cp1252.
_GARBLED = re.compile(
    r"[^\x00-\x7f]{3,}"
    r"|[ƒ‚†‡ˆ‰˜�]"
    r"|(?<=[a-z])[À-ÖØ-ÞŠŒŽŸ]"
    r"|(?<=[A-Za-z])[¡-¬¯-³µ¶¸-¿÷„‹›](?=[A-Za-z])"
)


class TextFile:
    """Until a byte beyond ASCII comes, there is no need and no way to choose an encoding."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.name = source.name
        self._source = source
        with source.open() as file:
            start = file.read(_START_BYTES)
        self.encoding = _checked(encoding) if encoding else _evident_encoding(start)
        if not self.encoding and start.count(0) > max(2, len(start) // 500) and b"://" not in start:
            raise InputError(
                f"{self.name} is neither text, parquet nor a spreadsheet. Give the file that "
                "lists the URLs."
            )

    def pieces(self) -> Generator[str, None, None]:
        """The text, cut anywhere."""
        decoder = None
        lines = 0
        with self._source.open() as file:
            block = file.read(BLOCK_BYTES)
            while block:
                following = file.read(BLOCK_BYTES)
                if not self.encoding and not block.isascii():
                    self.encoding = self._guess(block + following[:_START_BYTES], lines)
                if self.encoding and not decoder:
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                try:
                    text = decoder.decode(block, not following) if decoder else block.decode()
                except UnicodeDecodeError as error:
                    line = lines + error.object.count(b"\n", 0, error.start) + 1
                    raise InputError(
                        f"{self.name}, line {line:,} is not valid {self.encoding}. Correct the "
                        "line, or name the file's encoding with --encoding."
                    ) from None
                yield text if lines else text.lstrip("\ufeff")
                lines += text.count("\n")
                block = following

    def blocks(self) -> Generator[str, None, None]:
        """Whole lines that end in a line feed. Lines are never dropped, so they can be counted."""
        rest, line_end, wrapped, lines = "", "", False, 0
        for piece in self.pieces():
            if not line_end:  # a lone carriage return is data, unless it is the usual line end
                line_end = "\r" if piece.count("\r") > 2 * piece.count("\n") else "\n"
                wrapped = piece.startswith(("```", "sep=", '"sep='))
            text = rest + piece
            if "\r" in text:
                held = "\r" * text.endswith("\r")  # the next piece may start with its line feed
                text = text.removesuffix("\r").replace("\r\n", "\n").replace(line_end, "\n") + held
            if (text.find("\n") + 1 or len(text)) > MAX_ROW_LENGTH:
                raise too_long(self.name, lines + 1)
            end = text.rfind("\n") + 1
            block, rest = text[:end], text[end:]
            lines += block.count("\n")
            if block:
                yield _WRAPPING.sub("", block) if wrapped else block
        if (rest := rest.rstrip("\r\x1a")) and not _WRAPPING.fullmatch(rest):
            yield rest + "\n"

    def _guess(self, content: bytes, lines_before: int) -> str:
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(content)
        invalid = text.count("�") - content.count("�".encode())
        beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
        if beyond_ascii and beyond_ascii >= 2 * invalid:  # mostly valid: the rest is damage
            return "utf-8"
        text = content.decode("cp1252", "replace")
        garbled = list(_GARBLED.finditer(text))
        if 5 * sum(len(match[0]) for match in garbled) <= beyond_ascii:
            return "cp1252"
        line = lines_before + text.count("\n", 0, garbled[0].start()) + 1
        raise InputError(
            f"{self.name}, line {line:,} is neither UTF-8 nor Western European text. Name the "
            "file's encoding, as in --encoding cp1251, shift_jis, gbk or mac_roman."
        )


def too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line:,} starts a row of more than {MAX_ROW_LENGTH:,} characters. "
        "Look for a missing line end or closing quote, or use parquet."
    )


def _evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if scheme := re.search(rb"(?i)h\0t\0t\0p", start):
        return "utf-16-be" if scheme.start() % 2 else "utf-16-le"
    return None


def _checked(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f'--encoding: "{encoding}" is not an encoding. Try utf-8, cp1252 or shift_jis.'
        ) from None
    return encoding
