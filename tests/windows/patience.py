"""Limits that a busy machine does not reach, where wine is many times slower than Windows."""

PATIENCE = 600
LIMITS = {"pending_after": PATIENCE, "script_seconds": PATIENCE}
TIMEOUTS = {"startup_timeout": PATIENCE, "timeout": PATIENCE}
