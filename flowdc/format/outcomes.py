"""Every way in which a row can end."""

from enum import StrEnum


class Status(StrEnum):
    SUCCESS = "success"
    HTTP_ERROR = "http_error"
    TIMEOUT = "timeout"
    NETWORK_ERROR = "network_error"
    TLS_ERROR = "tls_error"
    INVALID_URL = "invalid_url"
    BAD_CONTENT = "bad_content"
    TOO_LARGE = "too_large"
    HASH_MISMATCH = "hash_mismatch"
    DISALLOWED = "disallowed"
    FILTERED = "filtered"
    DEFERRED = "deferred"


_RETRY = "Run again later with --retry-failed."
_FIX_MANIFEST = "Correct these rows in the manifest."
_RESUME = "Run the same command again later."


class Reason(StrEnum):
    """A finer cause than the status: its name, its status, whether it may pass, and what to do."""

    status: Status
    retryable: bool
    advice: str

    def __new__(cls, name: str, status: Status, retryable: bool, advice: str) -> "Reason":
        reason = str.__new__(cls, name)
        reason._value_ = name
        reason.status, reason.retryable, reason.advice = status, retryable, advice
        return reason

    @classmethod
    def named(cls, name: str) -> "Reason":
        return cls[name.upper()]

    OK = "ok", Status.SUCCESS, False, ""

    NOT_FOUND = "not_found", Status.HTTP_ERROR, False, "The links are dead."
    FORBIDDEN = (
        "forbidden",
        Status.HTTP_ERROR,
        False,
        "The items are private. If you have access, pass it with --header.",
    )
    CLIENT_ERROR = "client_error", Status.HTTP_ERROR, False, "See http_status in the ledger."
    RATE_LIMITED = (
        "rate_limited",
        Status.HTTP_ERROR,
        True,
        "Run again with --retry-failed, perhaps with a lower --max-rate.",
    )
    SERVER_ERROR = "server_error", Status.HTTP_ERROR, True, _RETRY
    BAD_REDIRECT = "bad_redirect", Status.HTTP_ERROR, False, "The redirects loop or lead nowhere."

    NO_ANSWER = "no_answer", Status.TIMEOUT, True, "Try --retry-failed with a longer --timeout."
    SLOW_BODY = "slow_body", Status.TIMEOUT, True, "Try --retry-failed with a longer --timeout."

    UNKNOWN_HOST = (
        "unknown_host",
        Status.NETWORK_ERROR,
        True,
        "The names do not resolve. If they should, check this machine's DNS or proxy.",
    )
    DNS_FAILURE = (
        "dns_failure",
        Status.NETWORK_ERROR,
        True,
        "The resolver is overloaded or unreachable. Mend it, then use --retry-failed.",
    )
    CONNECT_FAILED = (
        "connect_failed",
        Status.NETWORK_ERROR,
        True,
        "The hosts are down, or a firewall is in the way. Try --retry-failed later.",
    )
    PROXY_FAILED = "proxy_failed", Status.NETWORK_ERROR, True, "Check HTTP_PROXY and HTTPS_PROXY."
    CONNECTION_LOST = "connection_lost", Status.NETWORK_ERROR, True, _RETRY
    CUT_SHORT = "cut_short", Status.NETWORK_ERROR, True, _RETRY
    BAD_RESPONSE = "bad_response", Status.NETWORK_ERROR, True, "The answers are not valid HTTP."

    BAD_CERTIFICATE = (
        "bad_certificate",
        Status.TLS_ERROR,
        False,
        "For a private CA, pass --ca-file with --retry-failed tls_error.",
    )
    TLS_HANDSHAKE = "tls_handshake", Status.TLS_ERROR, True, _RETRY

    INVALID_URL = "invalid_url", Status.INVALID_URL, False, _FIX_MANIFEST

    EMPTY_BODY = "empty_body", Status.BAD_CONTENT, False, "The hosts sent nothing."
    ERROR_PAGE = (
        "error_page",
        Status.BAD_CONTENT,
        False,
        "The hosts sent a web page instead. The links may need a login, or be landing pages.",
    )
    WRONG_KIND = (
        "wrong_kind",
        Status.BAD_CONTENT,
        False,
        "The bytes are not of the dataset's kind. --kind any keeps every kind.",
    )
    TRUNCATED = "truncated", Status.BAD_CONTENT, False, "The files are incomplete on their hosts."
    UNDECODABLE = "undecodable", Status.BAD_CONTENT, False, "The images are damaged on their hosts."

    TOO_MANY_BYTES = (
        "too_many_bytes",
        Status.TOO_LARGE,
        False,
        "Raise --max-bytes, and pass --retry-failed too_large.",
    )
    TOO_MANY_PIXELS = "too_many_pixels", Status.TOO_LARGE, False, "They exceed --max-pixels."

    HASH_MISMATCH = (
        "hash_mismatch",
        Status.HASH_MISMATCH,
        False,
        "The items differ from the manifest's hashes.",
    )

    ROBOTS_TXT = "robots_txt", Status.DISALLOWED, False, "The hosts' robots.txt forbids them."
    ROBOTS_TAG = "robots_tag", Status.DISALLOWED, False, "Their owners opted out by X-Robots-Tag."
    DENIED_HOST = "denied_host", Status.DISALLOWED, False, "They match --deny-host."
    PRIVATE_ADDRESS = (
        "private_address",
        Status.DISALLOWED,
        False,
        "The addresses are not public. If you trust the manifest, add --allow-private.",
    )
    LINK_LOCAL = "link_local", Status.DISALLOWED, False, "Link-local addresses are never fetched."

    DUPLICATE = "duplicate", Status.FILTERED, False, "--dedupe kept the first row of each URL."
    TOO_SMALL = "too_small", Status.FILTERED, False, "They are below --min-image-size."
    ASPECT_RATIO = "aspect_ratio", Status.FILTERED, False, "They exceed --max-aspect-ratio."

    BANNED = "banned", Status.DEFERRED, True, f"The host refuses us for now. {_RESUME}"
    LONG_WAIT = "long_wait", Status.DEFERRED, True, f"The host asked for a long wait. {_RESUME}"


class Rejected(Exception):
    """A row's failure, raised where it is found."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message
