"""Log lines without secrets."""

import logging
from collections import deque
from collections.abc import Iterable
from functools import lru_cache

from mcp_tools.secrets import Secrets

# Process-wide, as logging is. Secrets in arguments come and go, so only the latest are kept.
_configured: set[str] = set()
_recent: deque[str] = deque(maxlen=500)
_secrets = lru_cache(maxsize=1)(Secrets)


def hide_in_logs(secrets: Iterable[str], *, lasting: bool = False) -> None:
    if lasting:
        _configured.update(secrets)
    else:
        _recent.extend(secrets)


class MaskingFormatter(logging.Formatter):
    """Masks the whole line, tracebacks and other libraries' messages included."""

    def format(self, record: logging.LogRecord) -> str:
        return str(
            _secrets(frozenset([*_configured, *_recent.copy()])).mask(super().format(record))
        )
