"""What upstreams are told of the client: what it can answer, and the folders that it works in."""

import anyio
from mcp import types


class ClientProfile:
    def __init__(self) -> None:
        self.capabilities = types.ClientCapabilities(
            elicitation=types.ElicitationCapability(
                form=types.FormElicitationCapability(), url=types.UrlElicitationCapability()
            ),
            sampling=types.SamplingCapability(),
        )
        """Of many callers, any may be able to answer. No roots: whose would they be?"""
        self.roots: list[types.Root] | None = None
        self.roots_changed = anyio.Event()
        """Set, and replaced, when the roots change."""

    def answer_nothing(self) -> None:
        """For a command, so that a server falls back on what it does without a client's help."""
        self.capabilities = types.ClientCapabilities()

    def update_roots(self, roots: list[types.Root]) -> None:
        before, self.roots = self.roots, roots
        if roots != (before or []):
            self.roots_changed.set()
            self.roots_changed = anyio.Event()
