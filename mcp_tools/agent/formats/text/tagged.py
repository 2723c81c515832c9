"""The formats that ask for <tool_call> tags."""

from mcp_tools.agent.formats.text.base import TextFormat
from mcp_tools.common.exact_json import spaced
from mcp_tools.tool import Json


class Hermes(TextFormat):
    def write(self, name: str, arguments: Json) -> str:
        call = spaced({"name": name, "arguments": arguments})
        return f"<tool_call>\n{self.escape(call)}\n</tool_call>"


class Glm(TextFormat):
    def write(self, name: str, arguments: Json) -> str:
        pairs = "".join(
            f"<arg_key>{self._bare(key)}</arg_key>\n<arg_value>{self._bare(value)}</arg_value>\n"
            for key, value in arguments.items()
        )
        return f"<tool_call>{name}\n{pairs}</tool_call>"

    def _bare(self, value: object) -> str:
        text = value if isinstance(value, str) else spaced(value)
        return self.escape(text)
