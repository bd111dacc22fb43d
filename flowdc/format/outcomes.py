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
    REMOVED = "removed"
    OTHER = "other"


_RETRY = "Run again later with --retry-failed."
_RESUME = "Run the same command again later."
_BE_PATIENT = "Try --retry-failed with a longer --timeout."


class Reason(StrEnum):
    """A finer cause than the status.

    `cause` holds with or without a run. `advice` adds how to get the rows once a run has ended.
    """

    status: Status
    retryable: bool
    cause: str
    advice: str

    def __new__(
        cls, name: str, status: Status, retryable: bool, cause: str, remedy: str = ""
    ) -> "Reason":
        reason = str.__new__(cls, name)
        reason._value_ = name
        reason.status, reason.retryable = status, retryable
        reason.cause, reason.advice = cause, f"{cause} {remedy}".rstrip()
        return reason

    @classmethod
    def named(cls, name: str) -> "Reason":
        """A name from a newer FLOW-DC gives a stand-in that keeps the name, and is no member."""
        if known := cls.__members__.get(name.upper()):
            return known
        reason = str.__new__(cls, name)
        reason._name_, reason._value_ = name.upper(), name
        reason.status, reason.retryable = Status.OTHER, False
        reason.cause = reason.advice = "A newer FLOW-DC recorded this. Upgrade to learn more."
        return reason

    OK = "ok", Status.SUCCESS, False, ""

    NOT_FOUND = "not_found", Status.HTTP_ERROR, False, "The links are dead."
    FORBIDDEN = (
        "forbidden",
        Status.HTTP_ERROR,
        False,
        "The items are private. If you have access, pass it with --header.",
    )
    EXPIRED = (
        "expired",
        Status.HTTP_ERROR,
        True,
        "The token or the URLs' signatures have expired.",
        "Renew --header and add --retry-failed, or --update with newly signed URLs.",
    )
    NOT_READY = (
        "not_ready",
        Status.HTTP_ERROR,
        True,
        "The hosts are still preparing these items.",
        _RETRY,
    )
    CLIENT_ERROR = (
        "client_error",
        Status.HTTP_ERROR,
        False,
        "The hosts reject the requests.",
        "See http_status in the ledger.",
    )
    RATE_LIMITED = (
        "rate_limited",
        Status.HTTP_ERROR,
        True,
        "The hosts keep refusing these URLs as too many requests.",
        "Run again with --retry-failed, perhaps with a lower --max-rate.",
    )
    CHALLENGE = (
        "challenge",
        Status.HTTP_ERROR,
        True,
        "The hosts answer with a bot challenge, which only a browser can pass.",
        "Ask their owners for access, or try --retry-failed later with a low --max-rate.",
    )
    HOST_REFUSES = (
        "host_refuses",
        Status.HTTP_ERROR,
        True,
        "No row that we tried gave an item: the hosts block us, want a login or show pages.",
        _RETRY,
    )
    SERVER_ERROR = "server_error", Status.HTTP_ERROR, True, "The hosts report errors.", _RETRY
    BAD_REDIRECT = "bad_redirect", Status.HTTP_ERROR, False, "The redirects loop or lead nowhere."

    NO_ANSWER = "no_answer", Status.TIMEOUT, True, "The hosts do not answer in time.", _BE_PATIENT
    SLOW_BODY = "slow_body", Status.TIMEOUT, True, "The bodies stall or drip.", _BE_PATIENT
    ENDLESS_BODY = "endless_body", Status.TIMEOUT, False, "The bodies never end, like live streams."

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
        "The hosts' name servers, or this machine's resolver, do not answer.",
        _RETRY,
    )
    CONNECT_FAILED = (
        "connect_failed",
        Status.NETWORK_ERROR,
        True,
        "The hosts are down, or a firewall is in the way.",
        _RETRY,
    )
    PROXY_FAILED = (
        "proxy_failed",
        Status.NETWORK_ERROR,
        True,
        "The proxy fails. Check HTTP_PROXY and HTTPS_PROXY.",
    )
    CONNECTION_LOST = "connection_lost", Status.NETWORK_ERROR, True, "The hosts hang up.", _RETRY
    CUT_SHORT = "cut_short", Status.NETWORK_ERROR, True, "The bodies break off.", _RETRY
    BAD_RESPONSE = "bad_response", Status.NETWORK_ERROR, True, "The answers are not valid HTTP."

    BAD_CERTIFICATE = (
        "bad_certificate",
        Status.TLS_ERROR,
        False,
        "The certificates are not trusted. For a private CA, pass --ca-file.",
        "Then add --retry-failed tls_error.",
    )
    TLS_HANDSHAKE = "tls_handshake", Status.TLS_ERROR, True, "The TLS handshakes fail.", _RETRY

    INVALID_URL = "invalid_url", Status.INVALID_URL, False, "Correct these rows in the manifest."
    SOURCE_NOT_ALLOWED = (
        "source_not_allowed",
        Status.INVALID_URL,
        False,
        "They are paths or s3:// URLs. If you trust them, name their place with --allow-source.",
    )

    EMPTY_BODY = "empty_body", Status.BAD_CONTENT, False, "The hosts sent nothing."
    ERROR_PAGE = (
        "error_page",
        Status.BAD_CONTENT,
        False,
        "The hosts sent a web page or a note. The links may need a login, or be landing pages.",
    )
    PLACEHOLDER = (
        "placeholder",
        Status.BAD_CONTENT,
        False,
        "The items are gone: the hosts send the same stand-in for a URL that cannot exist.",
        "--keep-placeholders stores it.",
    )
    WRONG_KIND = (
        "wrong_kind",
        Status.BAD_CONTENT,
        False,
        "The bytes are not of the dataset's kind. --kind any keeps every kind.",
    )
    TRUNCATED = "truncated", Status.BAD_CONTENT, False, "The files are incomplete on their hosts."
    UNDECODABLE = "undecodable", Status.BAD_CONTENT, False, "The images are damaged on their hosts."
    INVALID_BOXES = (
        "invalid_boxes",
        Status.BAD_CONTENT,
        False,
        "The faces could not be blurred, so nothing is stored. Correct the --bbox-col column.",
    )

    TOO_MANY_BYTES = (
        "too_many_bytes",
        Status.TOO_LARGE,
        False,
        "They exceed --max-bytes.",
        "Raise it, and pass --retry-failed too_large.",
    )
    EXCEEDS_TASK_DISK = (
        "exceeds_task_disk",
        Status.TOO_LARGE,
        False,
        "They do not fit a task's disk. --task-disk must be 2.5 times the largest item.",
        "Raise it, and pass --retry-failed too_large.",
    )
    TOO_MANY_PIXELS = "too_many_pixels", Status.TOO_LARGE, False, "They exceed --max-pixels."

    HASH_MISMATCH = (
        "hash_mismatch",
        Status.HASH_MISMATCH,
        False,
        "The items differ from the manifest's hashes.",
    )

    ROBOTS_TXT = "robots_txt", Status.DISALLOWED, False, "The hosts' robots.txt forbids them."
    ROBOTS_TAG = "robots_tag", Status.DISALLOWED, False, "Their owners opted out of this use."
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

    BANNED = "banned", Status.DEFERRED, True, "The host refuses us for now, or is down.", _RESUME
    LONG_WAIT = "long_wait", Status.DEFERRED, True, "The host asked for a long wait.", _RESUME
    NO_CREDENTIALS = (
        "no_credentials",
        Status.DEFERRED,
        True,
        "--header-command or the AWS configuration failed, as error_message says.",
        "Mend that, and run the same command again.",
    )
    # The row's sample outranks this line. Should that sample be lost, the row is fetched again.
    UNCHANGED = "unchanged", Status.DEFERRED, True, "The audit got the stored item again.", _RESUME

    TAKEN_DOWN = "taken_down", Status.REMOVED, False, "`flowdc remove` took them out for good."

    UNREADABLE_FILE = (
        "unreadable_file",
        Status.OTHER,
        True,
        "These are no regular files, or we lack the right to read them.",
        "Mend that, and add --retry-failed.",
    )
    INTERNAL_ERROR = (
        "internal_error",
        Status.OTHER,
        True,
        "FLOW-DC itself failed on these rows.",
        "Please report their error_message, and the traceback in OUT/.flowdc/logs.",
    )


class Rejected(Exception):
    """A row's failure, raised where it is found."""

    def __init__(
        self,
        reason: Reason,
        message: str,
        declared_size: int | None = None,  # of an item that is too large
        content_type: str | None = None,  # of an item of the wrong kind
    ) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message
        self.declared_size, self.content_type = declared_size, content_type
