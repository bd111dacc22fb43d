"""Digests as manifests give them, in hex or in base64, and perhaps named, as in md5:HEX."""

import base64

import pyarrow as pa
import pyarrow.compute as pc

HEX_OR_BLANK = r"^\s*(?:[[:xdigit:]]{32}|[[:xdigit:]]{40}|[[:xdigit:]]{64})?\s*$"

# md5, sha1 and sha256, in either alphabet, padded or not. No digest in hex has such a length.
_BASE64 = r"^\s*(?:[\w+/-]{22}(?:==)?|[\w+/-]{27}=?|[\w+/-]{43}=?)\s*$"
# A name goes only before a digest of its length. Any other stays, and the value is refused.
_NAMED = "|".join(
    rf"^\s*(?i:{name})\s*[:=-]\s*([[:xdigit:]]{{{digits}}}|[\w+/-]{{{letters}}}=*)\s*$"
    for name, digits, letters in [("md5", 32, 22), ("sha-?1", 40, 27), ("sha-?256", 64, 43)]
)


def as_hex(digests: pa.Array) -> pa.Array:
    """Those in base64, as Open Images and Google's transfer lists have them, are converted."""
    if pc.any(pc.match_substring_regex(digests, r"^\s*[MmSs]")).as_py():
        digests = pc.replace_substring_regex(digests, _NAMED, r"\1\2\3")
    encoded = pc.match_substring_regex(digests, _BASE64).fill_null(False)
    if not encoded.true_count:
        return digests
    texts = digests.filter(encoded).to_pylist()
    converted = [base64.urlsafe_b64decode(text.strip() + "==").hex() for text in texts]
    return pc.replace_with_mask(digests, encoded, pa.array(converted, pa.string()))
