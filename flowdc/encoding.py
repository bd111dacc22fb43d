"""Turning bytes into text, for manifests, configs and downloaded documents alike."""

import codecs

WESTERN = "cp1252"  # what Excel and Notepad write in Western Europe and the Americas


def codec_of(charset: str) -> str | None:
    """Python's codec for a charset, read as browsers do: "iso-8859-1" means cp1252."""
    import webencodings

    found = webencodings.lookup(charset)
    for name in (found.codec_info.name if found else charset, charset):
        try:
            b"a".decode(name, errors="replace")
        except (LookupError, ValueError):
            continue
        return codecs.lookup(name).name
    return None


def detect_encoding(content: bytes, declared: str | None = None) -> str | None:
    """The first that decodes `content`: the one of its byte order mark, UTF-8, then `declared`."""
    from charset_normalizer import from_bytes

    # An empty sample turns off the library's rating of how natural each reading looks. By that
    # rating, UTF-8 with many symbols can lose to cp1252, and a short Western text to Chinese.
    candidates = ["utf_8", "utf_16", "utf_32", declared or WESTERN]
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=candidates, preemptive_behaviour=False
    ).best()
    return match.encoding if match else None


def decode_text(content: bytes, declared: str | None = None) -> str:
    """The text, without a byte order mark. Bytes that no encoding explains become U+FFFD."""
    encoding = detect_encoding(content, declared) or "utf-8"
    return content.decode(encoding, "replace").removeprefix("\ufeff")
