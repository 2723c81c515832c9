"""An operation, in the one form that both OpenAPI 3 and Swagger 2 are read into."""

from dataclasses import dataclass, field
from enum import StrEnum

from mcp_tools.tool import Json, Risk


class Place(StrEnum):
    """Where an argument goes. In a clash of names, the earlier place keeps its own."""

    PATH = "path"
    QUERY = "query"
    HEADER = "header"
    COOKIE = "cookie"
    FIELD = "body"
    """One field of the body."""
    WHOLE_BODY = "request"


class Encoding(StrEnum):
    JSON = "json"
    FORM = "form"
    MULTIPART = "multipart"
    TEXT = "text"
    BINARY = "binary"


@dataclass(frozen=True)
class Parameter:
    name: str
    place: Place
    schema: Json
    required: bool = False
    style: str = "form"
    """OpenAPI's, or `json`, or `unstyled` for a form's field that sends an object as JSON."""
    explode: bool = True
    is_file: bool = False
    keeps_slashes: bool = False
    """Whether a value is sent with its slashes unescaped, as a resource's name must be."""


@dataclass(frozen=True)
class Body:
    media_type: str
    encoding: Encoding
    is_sent_empty: bool = False
    """Whether to send `{}` where none of its fields is given."""
    list_media_type: str | None = None
    """The type for a body that is a list, where it is another."""


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    description: str
    arguments: dict[str, Parameter] = field(default_factory=dict)
    body: Body | None = None
    headers: dict[str, str] = field(default_factory=dict)
    """Those that are sent unless the caller or the config sets them, in lower case."""
    answer_headers: frozenset[str] = frozenset()
    """The headers that the document declares for a success, in lower case."""
    text_answers: frozenset[str] = frozenset()
    """The media types in which a success is declared to be a string."""

    @property
    def risk(self) -> Risk:
        if self.method in ("GET", "HEAD"):
            return Risk.READ
        return Risk.DESTRUCTIVE if self.method == "DELETE" else Risk.WRITE

    @property
    def json_arguments(self) -> frozenset[str]:
        """The arguments in a JSON body, where null can be sent and mostly means "clear it"."""
        is_json = self.body is not None and self.body.encoding is Encoding.JSON
        places = (Place.FIELD, Place.WHOLE_BODY) if is_json else ()
        return frozenset(name for name, p in self.arguments.items() if p.place in places)

    @property
    def schema(self) -> Json:
        """The schema of the arguments. Its references still point into the document."""
        required = [name for name, parameter in self.arguments.items() if parameter.required]
        properties = {name: parameter.schema for name, parameter in self.arguments.items()}
        return {"type": "object", "properties": properties, "required": required}
