"""What a check can find, and how each kind is mended."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from mcp_tools.tool import Json


class Rule(StrEnum):
    UNAVAILABLE = "unavailable"
    SKIPPED = "skipped"
    VAGUE = "vague-description"
    TWIN = "near-twin"
    UNDESCRIBED = "undescribed-parameter"
    NO_RISK = "missing-risk"
    EXAMPLE = "example-misses"
    ID_ORIGIN = "unknown-id-origin"


_MENDS = {
    Rule.UNAVAILABLE: "Mend the cause, then check again: no tool was checked.",
    Rule.SKIPPED: "Mend the cause: until then, the tool is not served.",
    Rule.VAGUE: "Say what it does, to what, and when to use it.",
    Rule.TWIN: "Search shows only the first sentence: make it say how the two differ.",
    Rule.UNDESCRIBED: "Give each one's meaning, and its format, unit or an example.",
    Rule.NO_RISK: "Declare read, write, destructive or admin. For a server: mcp-tools risks NAME.",
    Rule.EXAMPLE: "Move the example to the right tool, or put its words in the description.",
    Rule.ID_ORIGIN: "Name a tool of this pack, or another pack's as pack__tool.",
}


@dataclass(frozen=True)
class Finding:
    rule: Rule
    subject: str
    """A tool's name, or the pack's."""
    message: str

    @property
    def mend(self) -> str:
        return _MENDS[self.rule]

    def to_dict(self) -> Json:
        return asdict(self) | {"mend": self.mend}
