"""Earlier names of secrets.py's door."""

import re

from flowdc.format.secrets import LOGIN, without_secrets

without_logins = without_secrets


def without_login(text: str) -> str:
    return re.sub(LOGIN, r"\1", text)
