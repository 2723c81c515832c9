"""Finding secrets in settings and arguments, and keeping them from models and logs."""

from mcp_tools.secrets.finding import (
    MIN_LENGTH,
    MIN_PASSWORD_LENGTH,
    find_secrets,
    is_secret_argument,
    is_secret_name,
    named_secrets,
    secrets_in_arguments,
)
from mcp_tools.secrets.masking import (
    MASK,
    Credentials,
    Scrubber,
    Secrets,
    has_marker,
    hide_named_secrets,
)

__all__ = [
    "MASK",
    "MIN_LENGTH",
    "MIN_PASSWORD_LENGTH",
    "Credentials",
    "Scrubber",
    "Secrets",
    "find_secrets",
    "has_marker",
    "hide_named_secrets",
    "is_secret_argument",
    "is_secret_name",
    "named_secrets",
    "secrets_in_arguments",
]
