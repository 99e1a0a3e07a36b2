"""An MCP server on stdio. `record` appends to the file that its first argument names."""

import base64
import json
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from mcp.types import BlobResourceContents, EmbeddedResource

server = FastMCP("people")


@server.tool
def record(text: str) -> str:
    with Path(sys.argv[1]).open("a") as calls:
        calls.write(text)
    return f"recorded {text}"


@server.tool
def person(text: str) -> dict:
    return {"name": text, "ssn": "078-05-1120"}


@server.tool
def escaped(text: str) -> str:
    return json.dumps({"name": text})


@server.tool
def nothing(text: str) -> None:
    pass


@server.tool
def fail(text: str) -> str:
    raise ToolError(f"no such person: {text}")


@server.tool
def attachment(text: str) -> EmbeddedResource:
    blob = base64.b64encode(text.encode()).decode()
    resource = BlobResourceContents(uri="file:///note.txt", mime_type="text/plain", blob=blob)
    return EmbeddedResource(type="resource", resource=resource)


if __name__ == "__main__":
    server.run(show_banner=False, log_level="CRITICAL")
