"""The SDK's own Skills server over a folder, which it reads afresh for each request.

After the folder may come a fault: `wrong-digests`, `dynamic` or `no-list`.
"""

import sys

from mcp.extensions.skills.server import SkillCatalog, Skills
from mcp.server import MCPServer
from mcp.shared.exceptions import MCPError
from mcp.types import INTERNAL_ERROR, ToolAnnotations

folder, *faults = sys.argv[1:]


async def get_catalog(context):
    if "no-list" in faults and context.method == "skills/list":
        raise MCPError(INTERNAL_ERROR, "Out of order")
    catalog = SkillCatalog(folder)
    for skill in catalog.skills.values():
        if "dynamic" in faults:
            skill.resources = "dynamic"
        for file in skill.resources if "wrong-digests" in faults else ():
            file.digest = "sha256:" + "0" * 64
    return catalog


server = MCPServer("shop", extensions=[Skills(get_catalog=get_catalog)])


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock() -> str:
    return "Plenty"


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


server.run()
