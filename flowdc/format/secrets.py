"""The one door for text that gets published: it takes logins, signatures and tokens out of URLs.

Only the plan, under .flowdc, keeps URLs whole. Two URLs that come out equal name the same item, so
a parameter that might name one, such as a plain `token`, is not dropped: a digest takes its place.
Passing the door twice changes nothing more.
"""

import hashlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The second form is a password with an unescaped "/", "?" or "#", which a port number is not.
LOGIN = r"([A-Za-z]://)(?:[^/?#\s]*|[^/?#\s:@\[]*:[0-9]*[^0-9/?#\s@][^\s@]*)@"

_AND = r"(?:&amp;|&|\\u0026)"  # a cell may hold HTML or JSON
_START = rf"(?:\?|{_AND})"
_VALUE = r"""(?:[^&#\s"<>\\]|\\/|\\u003d)*"""

# The parameters that let a request in, without saying which item it is for.
_ALWAYS = (
    "x-(?:amz|goog)-[a-z-]+"
    "|x-oss-(?:signature|signature-version|credential|date|expires|additional-headers)"
    "|(?:x-oss-|x-cos-)?security-token|x-xet-cas-uid"
    "|q-(?:sign-algorithm|ak|sign-time|key-time|header-list|url-param-list|signature)"  # Tencent
    "|__token__|__gda__|hdnts|hdnea|hdntl"  # Akamai
    "|temp_url_(?:sig|expires)"  # OpenStack Swift
    "|(?:access|auth|oauth|private|api)[_-]?token|api[_-]?key|auth_key|client_secret"
)
# These are credentials only in a URL that has all of the parameters on the left.
_TOGETHER = {
    ("expires", "signature|sig"): (
        "expires|signature|sig|(?:aws|oss)accesskeyid|googleaccessid|keyname"
    ),
    ("key-pair-id",): "key-pair-id|signature|policy|expires",  # CloudFront
    ("sv", "sig"): "sig|s[eiprstv]|spr|sip|srt|sdd|ses|s(?:k[ot]|[au]o|c)id|sk[tesv]",  # Azure
}
_KEYS = r"token=hf_[a-z0-9]{30,}|key=AIza[\w-]{35}"  # Hugging Face's and Google's
# These may be a secret, the item's name, or both.
_DOUBTFUL = (
    "(?:[a-z_-]*[_-])?(?:token|signature|secret)"
    "|sig|sign|__sign|hmac|jwt|auth|authorization|password|passwd|access_?key"
)
_MASK = "redacted-"

_ANY_NAME = "|".join([_ALWAYS, _DOUBTFUL, "key-pair-id"])
_IN_URL = r"(?:/\S*|^\s*https?://.*)"  # a cell that begins as a URL may have spaces in its path
_SUSPECT = rf"{_IN_URL}(?:(?:{_START}|%3f|%26)(?:{_ANY_NAME})(?:=|%3d)|{_START}(?:{_KEYS}))"
_TO_MASK = (
    rf"({_START}(?:{_DOUBTFUL})=)({_VALUE})"
    rf"""|((?:%3f|%26)(?:{_ALWAYS}|{_DOUBTFUL})%3d)([^&#\s"<>\\]*)"""  # a URL within a URL
)


def without_secrets(table: pa.Table) -> pa.Table:
    """Cleans every URL in any text cell. If there is nothing to clean, returns `table` itself."""
    for index, column in enumerate(table.columns):
        chunks = column.chunks
        cleaned = list(map(_cleaned, chunks))
        if any(new is not old for new, old in zip(cleaned, chunks, strict=True)):
            table = table.set_column(index, table.field(index), pa.chunked_array(cleaned))
    return table


def public_urls(urls: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return without_secrets(pa.table({"url": urls}))["url"]


def bare_urls(public: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the digests of their doubtful tokens. Null for a URL that has none."""
    bare = pc.replace_substring_regex(public, f"{_MASK}[0-9a-f]{{16}}", _MASK)
    return pc.if_else(pc.equal(bare, public), None, bare)


def _cleaned(values: pa.Array) -> pa.Array:
    kind = values.type
    if kind in (pa.string(), pa.large_string()):
        return _cleaned_texts(values)
    if pa.types.is_struct(kind):
        children = values.flatten()
        cleaned = list(map(_cleaned, children))
        if any(new is not old for new, old in zip(cleaned, children, strict=True)):
            return pa.StructArray.from_arrays(cleaned, fields=list(kind), mask=values.is_null())
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        items = values.values
        if (new := _cleaned(items)) is not items:
            offsets = pa.array(values.offsets.to_numpy())  # Arrow takes no slice beside a mask
            parts = new.flatten() if pa.types.is_map(kind) else [new]
            return type(values).from_arrays(offsets, *parts, kind, mask=values.is_null())
    return values


def _cleaned_texts(texts: pa.Array) -> pa.Array:
    cleaned = texts
    if _has_byte(texts, "@") and pc.any(_matching(texts, LOGIN)).as_py():
        cleaned = pc.replace_substring_regex(texts, LOGIN, r"\1")
    if _has_byte(texts, "?") and pc.any(suspect := _matching(cleaned, _SUSPECT)).as_py():
        unsigned = _masked(_without_credentials(cleaned.filter(suspect)))
        cleaned = pc.replace_with_mask(cleaned, suspect, unsigned)
    return texts if cleaned is texts or cleaned.equals(texts) else cleaned


def _without_credentials(texts: pa.Array) -> pa.Array:
    cleaned = _dropping(texts, f"(?:{_ALWAYS})={_VALUE}|(?:{_KEYS}){_VALUE}")
    for signs, names in _TOGETHER.items():
        has_all = np.all([_matching(texts, f"{_START}(?:{sign})=") for sign in signs], axis=0)
        if has_all.any():
            cleaned = pc.if_else(has_all, _dropping(cleaned, f"(?:{names})={_VALUE}"), cleaned)
    return cleaned


def _dropping(texts: pa.Array, parameter: str) -> pa.Array:
    """Each goes with the "&" after it, and a query's last with the "&" or "?" before it."""
    texts = pc.replace_substring_regex(texts, f"(?i)({_START})(?:(?:{parameter}){_AND})+", r"\1")
    return pc.replace_substring_regex(texts, f"(?i){_START}(?:{parameter})", "")


def _masked(texts: pa.Array) -> pa.Array:
    if not pc.any(_matching(texts, _TO_MASK)).as_py():
        return texts
    pattern = re.compile(_TO_MASK.encode(), re.IGNORECASE)  # a cell may not be valid UTF-8
    masked = [pattern.sub(_mask, text) for text in texts.cast(pa.binary()).to_pylist()]
    return pa.array(masked, pa.binary()).view(pa.string()).cast(texts.type)


def _mask(match: re.Match[bytes]) -> bytes:
    name, value = match.group(1, 2) if match[1] else match.group(3, 4)
    if not value or value.startswith(_MASK.encode()):
        return match[0]
    return name + (_MASK + hashlib.sha256(value).hexdigest()[:16]).encode()


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"(?i){pattern}").fill_null(False)


def _has_byte(texts: pa.Array, character: str) -> bool:
    """Most columns have none, and this is many times as quick as a pattern."""
    content = texts.buffers()[2]
    return content is not None and bool((np.frombuffer(content, np.uint8) == ord(character)).any())
