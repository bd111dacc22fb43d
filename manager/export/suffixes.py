"""The suffix of an item's file: its URL's own, unless the bytes contradict that."""

import re

from flowdc.format.names import Kind
from flowdc.worker.http.content import EXTENSIONS

# Further suffixes of the formats that bytes can prove.
_ALSO = {
    "jpg": "jpeg",
    "tif": "tiff",
    "heic": "heif",
    "jp2": "j2k jpx",
    "pnm": "pbm pgm ppm",
    "aiff": "aif aifc",
    "ogg": "oga ogv opus",
    "mp4": "m4v m4a 3gp",
    "webm": "mkv mka",
    "wmv": "wma asf",
    "html": "htm xhtml",
    "gz": "tgz",
    "h5": "hdf5",
    "arrow": "feather",
}
_PROVEN = {*EXTENSIONS.values(), *" ".join(_ALSO.values()).split()} - {"bin"}
_TEXTS = {"csv", "tsv", "json", "jsonl", "xml", "svg", "md", "srt", "vtt"}
_COMPRESSED = {"gz", "bz2", "xz", "zst"}
# Bytes that leave the format open: a .npz is a zip, and a .fits may be all text.
_OPEN = {"bin", "txt", "zip", "tar", "h5", *_COMPRESSED}
# These name the program that sends the item.
_PROGRAM = re.compile(r"php\d?|as[phm]x?|axd|jspx?|cfm|f?cgi|do|action|pl|dll|shtml")
_SUFFIXES = re.compile(r"(?:\.(\d?[a-z][a-z0-9]{0,10}))?\.(\d?[a-z][a-z0-9]{0,10})$")
_BEFORE_QUERY = re.compile(r"(?:[^/?#]*://[^/?#]*)?([^?#]*)")


def suffix_for(content_type: str, url: str | None, kind: Kind) -> str:
    found = EXTENSIONS.get(content_type, "bin")
    path = _BEFORE_QUERY.match(url or "")
    if not (path and (match := _SUFFIXES.search(path[1][-30:].lower()))):
        return found
    inner, own = match.groups()
    if own == found and own in _COMPRESSED and inner:
        return f"{inner}.{own}"  # as in .nii.gz
    if own in _ALSO.get(found, "").split():
        return own
    # Many cameras' and scanners' formats are TIFFs, which readers of pictures know only as .tif.
    is_open = found in _OPEN or (found == "tif" and kind == "any")
    is_contradicted = own in _PROVEN or (own in _TEXTS and found != "txt")
    return own if is_open and not (is_contradicted or _PROGRAM.fullmatch(own)) else found
