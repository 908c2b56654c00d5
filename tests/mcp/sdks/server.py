"""A bank on the Python SDK. usage: server.py FOLDER [PORT]

Each charge is a line in FOLDER/charges. One for the order "slow" then waits for FOLDER/release.
"""

import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

FOLDER = Path(sys.argv[1])
server = MCPServer("bank", log_level="CRITICAL")


@server.tool()
async def charge(order: str, cents: int) -> str:
    with (FOLDER / "charges").open("a") as charges:
        charges.write(f"paid {order}\n")
    while order == "slow" and not (FOLDER / "release").exists():
        await anyio.sleep(0.01)
    if order == "throws":
        raise KeyError("receipt")
    return f"charged {cents}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def statement() -> str:
    return (FOLDER / "charges").read_text()


if port := sys.argv[2:]:
    server.run(
        "streamable-http", host="127.0.0.1", port=int(port[0]), stateless_http=True
    )
else:
    server.run()
