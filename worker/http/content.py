"""What a body is, judged by its bytes and never by its Content-Type."""

import posixpath
import re
from collections.abc import Callable

from flowdc.format.names import Kind
from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http import ends
from flowdc.worker.http.body import Body

HEAD_SIZE = 1024  # enough to tell a type

_HTML, _TEXT, _BINARY = "text/html", "text/plain", "application/octet-stream"
# Content type, file extension, how such a file begins, and how to tell whether it has its end.
_FORMATS: list[tuple[str, str, bytes, Callable[[Body], bool | None] | None]] = [
    ("image/jpeg", "jpg", rb"\xff\xd8\xff", ends.jpeg),
    ("image/png", "png", rb"\x89PNG\r\n\x1a\n", ends.png),
    ("image/gif", "gif", rb"GIF8[79]a", ends.gif),
    ("image/webp", "webp", rb"RIFF....WEBP", ends.riff),
    ("image/avif", "avif", rb"....ftyp(?:m[is]f1(?:....){1,6})?avi[fs]", ends.boxes),
    ("image/heic", "heic", rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)", ends.boxes),
    ("image/tiff", "tif", rb"II[*+]\0|MM\0[*+]", ends.tiff),
    ("image/bmp", "bmp", rb"BM.{12}[\x0c-\x7c]\0\0\0", ends.bmp),
    ("image/jp2", "jp2", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", ends.jpeg_2000),
    ("image/jxl", "jxl", rb"\0\0\0\x0cJXL |\xff\x0a", None),
    ("image/vnd.adobe.photoshop", "psd", rb"8BPS\0", None),
    ("image/x-portable-anymap", "pnm", rb"P[1-6]\s+(?:#[^\n]*\n\s*)*\d+\s+\d+\s", None),
    ("audio/wav", "wav", rb"R(?:IF[FX]|F64)....WAVE", ends.sound_chunks),
    ("audio/aiff", "aiff", rb"FORM....AIF[FC]", ends.sound_chunks),
    ("audio/x-w64", "w64", rb"riff\x2e\x91\xcf\x11", ends.wave64),
    ("audio/basic", "au", rb"\.snd\0\0", ends.au),
    ("audio/x-caf", "caf", rb"caff\0\x01", ends.caf),
    ("audio/x-nist", "sph", rb"NIST_1A\n", ends.sphere),
    ("audio/flac", "flac", rb"fLaC", ends.flac),
    ("audio/ogg", "ogg", rb"OggS\0", ends.ogg),
    ("audio/mpeg", "mp3", rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", ends.mp3),
    ("audio/mp4", "m4a", rb"....ftypM4[AB] ", ends.boxes),
    ("video/quicktime", "mov", rb"....ftypqt  |\0...(?:moov|mdat|wide)", ends.boxes),
    ("video/mp4", "mp4", rb"\0\0..ftyp", ends.boxes),
    ("video/webm", "webm", rb"\x1a\x45\xdf\xa3", ends.matroska),
    ("video/x-msvideo", "avi", rb"RIFF....AVI ", ends.riff),
    ("video/x-ms-asf", "wmv", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", ends.asf),
    ("video/x-flv", "flv", rb"FLV\x01", ends.flv),
    ("application/x-safetensors", "safetensors", rb'.{4}\0{4}\{"', ends.safetensors),
    ("image/x-icon", "ico", rb"\0\0\x01\0[\x01-\x20]\0", None),
    ("application/pdf", "pdf", rb"(?:\xef\xbb\xbf)?\s*%PDF-\d", ends.pdf),
    ("application/zip", "zip", rb"PK\x03\x04", ends.zip_archive),
    ("application/gzip", "gz", rb"\x1f\x8b\x08", ends.gzip),
    ("application/x-bzip2", "bz2", rb"BZh[1-9]1AY&SY", ends.bzip2),
    ("application/x-xz", "xz", rb"\xfd7zXZ\0", ends.xz),
    ("application/zstd", "zst", rb"\x28\xb5\x2f\xfd", ends.zstd),
    ("application/x-7z-compressed", "7z", rb"7z\xbc\xaf\x27\x1c", ends.seven_zip),
    ("application/x-tar", "tar", rb".{257}ustar(?:\0|  \0)", ends.tar),
    ("application/x-npy", "npy", rb"\x93NUMPY", ends.npy),
    ("application/x-hdf5", "h5", rb"\x89HDF\r\n\x1a\n", ends.hdf5),
    ("application/vnd.apache.parquet", "parquet", rb"PAR1\x15", ends.repeats_signature),
    ("application/vnd.apache.arrow.file", "arrow", rb"ARROW1\0\0", ends.repeats_signature),
    (
        _HTML,
        "html",
        rb"(?i:(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?(?:<!--(?>.*?-->)\s*)*"
        rb"<(?:!doctype\s+html|html|head|body|Error><Code)[\s>])",
        None,
    ),
    (_TEXT, "txt", rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|[^\0-\x06\x0e-\x19]*\Z", None),
    (_BINARY, "bin", rb"", None),
]
_SIGNATURES = re.compile(b"|".join(b"(%s)" % start for _, _, start, _ in _FORMATS), re.DOTALL)
EXTENSIONS = {content_type: extension for content_type, extension, _, _ in _FORMATS}
_END_CHECKS = {content_type: check for content_type, _, _, check in _FORMATS if check}

# Files with these extensions are not text. That does not hold for .bin, .dat, .pkl, .ply or .xls.
_MORE_BINARY_FILES = (
    "jpeg tiff heif dng exr dcm nii fits aac aif m4v mkv mpg mpeg wma ogv opus 3gp "
    "tgz rar lz4 jar whl epub docx xlsx pptx odt ods npz hdf5 feather avro sqlite tfrecord "
    "pt pth ckpt onnx gguf tflite glb laz shp"
)
_BINARY_FILES = {*EXTENSIONS.values(), *_MORE_BINARY_FILES.split()} - {"html", "txt", "bin", "pnm"}
_TEXT_FILES = {"txt", "csv", "tsv", "json", "jsonl", "srt", "vtt"}
_PAGE_EXTENSION = re.compile(r"|[sx]?html?|php\d?|aspx?|jsp|cfm|cgi|do|.*[^a-z0-9].*|\d+")
_LFS_POINTER = re.compile(rb"version https://git-lfs\.\S+\r?\n(?:ext-.*\n)*oid sha256:")
_CONTROL = re.compile(rb"[\0-\x06\x0e-\x19]")
_LONGEST_NOTE = 65_536  # bytes; a longer text is no error, whatever its name: corpus.pt
_QUOTED = 60  # bytes


def identify(
    body: Body, kind: Kind, target: str, first_target: str = "", charset: str | None = None
) -> str:
    """The content type of a body, or of its beginning. Rejects one that is no item.

    `first_target` is what was asked for before any redirect, and `charset` the declared one.
    """
    if not (head := body[:HEAD_SIZE]):
        raise Rejected(Reason.EMPTY_BODY, "the body is empty")
    found = _content_type(head)
    if found == _BINARY and kind == "text" and (charset or "").startswith(("utf-16", "utf-32")):
        found = _TEXT
    elif found == _TEXT and kind != "text" and not _is_text_throughout(body, kind):
        found = _BINARY  # only its header is text
    if found in (_HTML, _TEXT):
        _refuse_stand_in(body, found, kind, _extension(target), _extension(first_target))
    if kind in ("audio", "video"):  # too many formats to list, and containers hold either
        fits = found.startswith(("audio/", "video/", _BINARY))
    else:
        fits = kind == "any" or found.startswith((kind, f"application/{kind}"))
    if not fits:
        message = f"the body is {found}, not {kind}"
        if found == _TEXT:  # perhaps the host's words for an error
            message += f": {_quoted(head)}"
        raise Rejected(Reason.WRONG_KIND, message, content_type=found)
    return found


def has_end(body: Body, content_type: str) -> bool | None:
    """Whether the body has the end that its format calls for. None where the file cannot tell."""
    check = _END_CHECKS.get(content_type)
    return check(body) if check else None


def is_whole(body: Body, content_type: str) -> bool:
    """False where the format marks its own end, and that end is missing."""
    return has_end(body, content_type) is not False


def is_media(head: bytes) -> bool:
    """Whether it begins like a binary format that we know."""
    return _content_type(head) not in (_HTML, _TEXT, _BINARY)


def is_text(head: bytes) -> bool:
    return _content_type(head) in (_HTML, _TEXT)


def _quoted(words: bytes) -> str:
    return " ".join(words[:_QUOTED].decode(errors="replace").split())


def _content_type(head: bytes) -> str:
    match = _SIGNATURES.match(head, 0, HEAD_SIZE)
    assert match and match.lastindex  # the last format matches anything
    return _FORMATS[match.lastindex - 1][0]


def _is_text_throughout(body: Body, kind: Kind) -> bool:
    if body[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return kind not in ("audio", "video")  # UTF-16, or samples, or an MPEG frame
    middle = len(body) // 2
    sample = body[middle : middle + HEAD_SIZE] + body[-HEAD_SIZE:]
    # Silence, or a plain grey frame, has no control bytes either. But it is not UTF-8.
    is_noise = 2 * len(sample.decode(errors="ignore").encode()) < len(sample)
    return not (_CONTROL.search(sample) or (is_noise and kind in ("audio", "video")))


def _refuse_stand_in(body: Body, found: str, kind: Kind, extension: str, first: str) -> None:
    """Raises Rejected for a page or a note that came in place of the file that was asked for."""
    head = body[:HEAD_SIZE]
    is_note = len(body) <= _LONGEST_NOTE or head.lstrip().startswith(b"<")
    if found == _HTML:
        may_be_a_page = _PAGE_EXTENSION.fullmatch(extension) and kind in ("text", "any")
        if not may_be_a_page or first in _BINARY_FILES or first in _TEXT_FILES:
            raise Rejected(Reason.ERROR_PAGE, "the body is a web page")
    elif _LFS_POINTER.match(head):
        raise Rejected(Reason.ERROR_PAGE, "the body is a Git LFS pointer, and not its file")
    elif kind == "any" and is_note and (named := _BINARY_FILES & {first, extension}):
        message = f"the body is text, and no .{min(named)} file: {_quoted(head)}"
        raise Rejected(Reason.ERROR_PAGE, message)


def _extension(target: str) -> str:
    return posixpath.splitext(target.partition("?")[0])[1][1:].lower()
