"""An API as a plain MCP server, for a model that has no gateway. Takes the document's path."""

import json
import sys
from pathlib import Path

from fastmcp import FastMCP

if __name__ == "__main__":
    document = json.loads(Path(sys.argv[1]).read_bytes())
    FastMCP.from_openapi(document).run(show_banner=False, log_level="WARNING")
