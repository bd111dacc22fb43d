"""Numbers and untrusted text, made fit to show."""

from collections.abc import Collection

_NAMES_SHOWN = 5


def printable(text: object) -> str:
    """`text` with control characters escaped, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def some_of(names: Collection[str]) -> str:
    shown = printable(", ".join(sorted(names)[:_NAMES_SHOWN]))
    return f"{shown} and {more:,} more" if (more := len(names) - _NAMES_SHOWN) > 0 else shown


def counted(number: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}" + "s" * (number != 1)


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 1000 or unit == "TB":
            break
        count /= 1000
    return f"{count:,.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


def format_duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minute:02}m"
    return f"{minute}m {second:02}s" if minute else f"{second}s"
