"""Requests for anything but tools: servers' prompts, resources and completions, and skills.

A skill's file is read by calling the skill's tool, so roles, limits and the log apply to the Skills
extension (SEP-2640) as they do to the tool.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.server import Server
from mcp.shared.exceptions import MCPError

from mcp_tools.call import Channel
from mcp_tools.catalog.prompts_and_resources import Origin, PromptsAndResources, Skill, Skills
from mcp_tools.common.exact_json import compact
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.gateway import Gateway, settled
from mcp_tools.secrets import Scrubber
from mcp_tools.sources import Relaying, SlowToList
from mcp_tools.sources.advice import NotConnectedError
from mcp_tools.sources.skills.tool import MANUAL, ExactRead, files_of, root_of, uri_of
from mcp_tools.sources.skills.upstream import SKILLS_EXTENSION
from mcp_tools.tool import Caller, Json

Result = TypeVar("Result", bound=types.Result)

PAGE_BYTES = 500_000
"""The SDK's client takes no event of more than 1 MiB."""


@dataclass(frozen=True)
class Relay:
    """One caller's requests for anything but tools."""

    gateway: Gateway
    caller: Caller
    channel: Channel

    async def list_prompts(self, _: object) -> types.ListPromptsResult:
        return types.ListPromptsResult.model_validate(
            {"prompts": (await self._listed("prompts")).prompts()}
        )

    async def list_resources(self, _: object) -> types.ListResourcesResult:
        resources = (await self._listed("resources")).resources()
        return types.ListResourcesResult.model_validate({"resources": resources})

    async def list_templates(self, _: object) -> types.ListResourceTemplatesResult:
        templates = (await self._listed("resourceTemplates")).templates()
        return types.ListResourceTemplatesResult.model_validate({"resourceTemplates": templates})

    async def get_prompt(self, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if skill := (await _skills(self)).for_people.get(params.name):
            return await _start(self, skill, (params.arguments or {}).get("arguments", ""))
        origin = await self._prompt(params.name)
        meta = self.channel.meta
        return await self.ask(
            origin, lambda client: client.get_prompt(origin.own, params.arguments, meta=meta)
        )

    async def read_resource(
        self, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        *others, last = await self._resource(params.uri)
        for origin in others:
            with suppress(MCPError):
                return await self._read(origin, params.uri)
        return await self._read(last, params.uri)

    async def complete(self, params: types.CompleteRequestParams) -> types.CompleteResult:
        nothing = types.CompleteResult(completion=types.Completion(values=[]))
        if isinstance(params.ref, types.PromptReference):
            if params.ref.name in (await _skills(self)).for_people:
                return nothing
            origin, key = await self._prompt(params.ref.name), "name"
        else:
            origin, key = (await self._resource(params.ref.uri))[0], "uri"
        reference = params.ref.model_copy(update={key: origin.own})
        others = params.context.arguments if params.context else None

        async def send(client: Client) -> types.CompleteResult:
            if client.server_capabilities.completions is None:
                return nothing
            return await client.complete(reference, params.argument.model_dump(), others)

        return await self.ask(origin, send)

    async def _listed(self, kind: str) -> PromptsAndResources:
        """What the caller is offered, after a wait for the servers that are slow to list `kind`."""
        view = await self.gateway.catalog.view(self.caller)
        for mount in (source.mount for source in view.sources.values()):
            if isinstance(mount.source, SlowToList) and await mount.source.has_news(kind):
                with anyio.move_on_after(5):  # Its tools may be slow too.
                    await mount.wake()
        return await self._offers()

    async def _offers(self) -> PromptsAndResources:
        await self.gateway.catalog.view(self.caller)
        return PromptsAndResources(self.gateway.catalog, self.caller)

    async def _prompt(self, name: str) -> Origin:
        if origin := (await self._offers()).find_prompt(name):
            return origin
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt named {shorten(name, 100)}.")

    async def _resource(self, uri: str) -> list[Origin]:
        origins = (await self._offers()).find_resource(uri)
        if origins := [origin for origin in origins if isinstance(origin.pack.source, Relaying)]:
            return origins
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": uri})

    async def _read(self, origin: Origin, address: str) -> types.ReadResourceResult:
        meta = self.channel.meta
        result = await self.ask(origin, lambda client: client.read_resource(origin.own, meta=meta))
        for content in result.contents:
            if content.uri == origin.own:
                content.uri = address  # A client looks for the one that it asked for.
        # An upstream may allow shared caching, but our roles decide who sees a resource.
        return result.model_copy(update={"cache_scope": "private"})

    async def ask(self, origin: Origin, send: Callable[[Client], Awaitable[Result]]) -> Result:
        """Send a request to the origin's server. A failure is raised as a protocol error."""
        mount = origin.pack
        assert isinstance(mount.source, Relaying)
        mount.warm_up()  # So that an idle server's lists are brought up to date too.
        scrubber = Scrubber()
        scrubber.configured = self.gateway.config.secrets
        scrubber.add_source(lambda: mount.credentials)
        try:
            with mount.calls, anyio.move_on_after(mount.settings.timeout):
                result = await mount.source.request(send, self.caller, self.channel)
                return scrubber.credentials.hide(result)
        except ToolError as raised:
            error = scrubber.mask_error(raised)
            code = error.details.get("protocol_code", types.INTERNAL_ERROR)
            step = f" {error.next}" if isinstance(raised, NotConnectedError) else ""
            raise MCPError(code, error.message + step, error.details.get("data")) from None
        raise MCPError(types.INTERNAL_ERROR, f"The server {mount.name} did not answer in time.")


class _UriParams(types.PaginatedRequestParams):
    """The SDK has types for these, but importing them would slow every start."""

    uri: str


def serve_skills(server: Server, relayed: Callable[..., Any]) -> None:
    """Serve the extension even with no skills, since one may be added while a client is connected.

    `relayed` makes a request handler of a function that takes a `Relay` and the parameters.
    """
    server.extensions[SKILLS_EXTENSION] = {"directoryRead": True}
    for method, params, handler in (
        ("skills/list", types.PaginatedRequestParams, _list),
        ("skills/get", _UriParams, _get),
        ("resources/directory/read", _UriParams, _read_directory),
    ):
        server.add_request_handler(method, params, relayed(handler))


async def read_resource(relay: Relay, params: types.ReadResourceRequestParams) -> types.Result:
    """A skill's file, or else any other resource."""
    skill = (await _skills(relay)).holding(params.uri)
    if skill is None:
        return await relay.read_resource(params)
    if not (path := skill.path_of(params.uri)):
        raise _unknown("file", params.uri)
    return types.ReadResourceResult(contents=[await _read_file(relay, skill, path, params.uri)])


async def _read_file(
    relay: Relay, skill: Skill, path: str, uri: str
) -> types.TextResourceContents | types.BlobResourceContents:
    # Only a person's prompt leads to a skill that no model may start, so that can be read too.
    read = ExactRead(
        skill.tool.name, {"file": path}, relay.caller, channel=relay.channel, is_from_page=True
    )
    result = await settled(relay.gateway.run(read))
    if result.is_error:
        error = result.structured_content["error"]
        is_missing = error["details"].get("cause", error["code"]) == Code.NOT_FOUND
        code = types.INVALID_PARAMS if is_missing else types.INTERNAL_ERROR
        raise MCPError(code, error["message"], {"uri": uri, "error": error})
    file = result.content[0]
    assert isinstance(file, types.EmbeddedResource)
    return file.resource.model_copy(update={"uri": uri})


async def _start(relay: Relay, skill: Skill, arguments: str) -> types.GetPromptResult:
    """A skill's instructions as a person's prompt, with the addresses of its other files."""
    manual = await _read_file(relay, skill, MANUAL, skill.uri)
    if not isinstance(manual, types.TextResourceContents):
        raise MCPError(types.INTERNAL_ERROR, f"The {MANUAL} of {skill.tool.name} is not text.")
    parts = [manual.text.removeprefix("\ufeff").replace("$ARGUMENTS", arguments).rstrip()]
    if arguments and "$ARGUMENTS" not in manual.text:
        parts.append(f"ARGUMENTS: {arguments}")
    files = files_of(skill.own)
    if files is None:
        parts.append(f"The skill's other files are the MCP resources below {skill.root}/")
    elif uris := [uri_of(skill.root, path) for path in files if path != MANUAL]:
        parts.append("\n- ".join(["The skill's other files are these MCP resources:", *uris]))
    content = types.TextContent(text="\n\n".join(parts))
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])


async def _list(relay: Relay, params: types.PaginatedRequestParams) -> types.Result:
    from mcp.extensions.skills.types import ListSkillsResult

    skills = sorted((await _skills(relay)).listed, key=lambda skill: skill.uri)
    page: list[Json] = []
    room, cursor = PAGE_BYTES, None
    for skill in (skill for skill in skills if skill.uri > (params.cursor or "")):
        room -= len(compact(entry := skill.entry).encode())
        if page and room < 0:
            cursor = page[-1]["uri"]
            break
        page.append(entry)
    return ListSkillsResult.model_validate({"skills": page, "nextCursor": cursor})


async def _get(relay: Relay, params: _UriParams) -> types.Result:
    from mcp.extensions.skills.types import GetSkillResult

    skill = (await _skills(relay)).holding(params.uri)
    if skill is None or skill.uri != params.uri or skill.tool.is_helper:
        raise _unknown("skill", params.uri)
    return GetSkillResult.model_validate({"skill": skill.entry})


async def _read_directory(relay: Relay, params: _UriParams) -> types.Result:
    from mcp.extensions.skills.types import ReadResourceDirectoryResult

    skills = await _skills(relay)
    if (skill := skills.holding(params.uri)) and files_of(skill.own) is None:
        return await _read_dynamic_directory(relay, skill, params.uri)
    if not (children := skills.children(params.uri)):
        raise _unknown("folder", params.uri)
    return ReadResourceDirectoryResult.model_validate({"resources": children})


async def _read_dynamic_directory(relay: Relay, skill: Skill, uri: str) -> types.Result:
    """Ask the server for a folder of a skill that does not list its files."""
    from mcp.extensions.skills.client import SkillsClient
    from mcp.extensions.skills.types import parse_directory_uri

    own = root_of(skill.own) + uri.removeprefix(skill.root)
    try:
        parse_directory_uri(own)  # It refuses a way out of the skill.
    except ValueError:
        raise _unknown("folder", uri) from None
    source = relay.gateway.catalog.current(relay.caller).sources[skill.tool.pack]
    origin = Origin(source.mount, own)
    result = await relay.ask(origin, lambda client: SkillsClient(client).read_directory(own))
    for child in result.resources:
        child.uri = uri + child.uri.removeprefix(own)
    return result.model_copy(update={"cache_scope": "private"})


async def _skills(relay: Relay) -> Skills:
    await relay.gateway.catalog.view(relay.caller)
    return Skills(relay.gateway.catalog, relay.caller)


def _unknown(kind: str, uri: str) -> MCPError:
    return MCPError(types.INVALID_PARAMS, f"There is no such {kind}.", {"uri": uri})
