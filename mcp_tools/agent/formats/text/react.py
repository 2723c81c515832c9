"""ReAct: Thought, Action, Action Input, Observation, and at last a Final Answer."""

from mcp_tools.agent.formats.text.base import TextFormat
from mcp_tools.agent.formats.text.cursor import Cursor, MalformedCallError
from mcp_tools.agent.formats.text.syntax import LINE_START, Parsed
from mcp_tools.agent.turn import ToolCall
from mcp_tools.common.exact_json import spaced
from mcp_tools.tool import Json


def _label(words: str) -> str:
    """A pattern for a label such as "Action:", which chat models often make bold."""
    return rf"(?:\*\*)?(?:{words})(?:\*\*)?:(?:\*\*)?"


class ReAct(TextFormat):
    opener = LINE_START + _label("Action|Action Input|Observation")
    next_opener = _label("Action")
    closer = rf"\Z|{_label('Observation')}"
    answer_opener = LINE_START + _label("Final Answer")
    markers = r"(?:Thought|Action|Action Input|Observation|Final Answer)(?:\*\*)?:"
    result_form = "Observation: {}"
    how_to_answer = 'When you know the answer, write "Final Answer:" and then the answer.'
    after_results = "If this is enough, give your Final Answer."
    allows_parallel = False

    def choice(self, choice: str, *, parallel: bool) -> Json:
        """Stop before an invented observation. This only saves tokens: parsing drops it too."""
        return {"stop": ["\nObservation:"]}

    def parse(self, text: str) -> Parsed:
        parsed = super().parse(text)
        return parsed._replace(text=parsed.text.removeprefix("Thought:").lstrip())

    def take(self, cursor: Cursor) -> list[ToolCall]:
        if not cursor.take(self.next_opener):
            raise MalformedCallError(
                "it must begin with Action, and only a tool writes Observation"
            )
        name = cursor.name()
        if not cursor.take(_label("Action Input")):
            raise MalformedCallError("Action Input must follow the tool's name")
        is_fenced = cursor.take("```(?:json)?")
        call = cursor.json_arguments(name)
        if is_fenced:
            cursor.expect("```")
        return [call]

    def write(self, name: str, arguments: Json) -> str:
        written = self.escape(spaced(arguments))
        return f"Action: {name}\nAction Input: {written}"

    def example(self) -> str:
        return f"Thought: why you need it\n{super().example()}"
