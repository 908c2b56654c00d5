"""A client on the Python SDK, whose user approves everything. usage: client.py COMMAND...

Each line of its input is a charge's `arguments` with a `timeout` in seconds, or asks for the
`tools`, or to `reconnect`. Each line of its output is the result, or the `error`.
"""

import json
import sys
from typing import Any

import anyio
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult


async def approve(*_: Any) -> ElicitResult:
    return ElicitResult(action="accept", content={"approve": True})


async def answer(client: Client, order: dict[str, Any]) -> Any:
    try:
        if "tools" in order:
            result: Any = await client.list_tools()
        else:
            result = await client.call_tool(
                "charge", order["arguments"], order["timeout"]
            )
    except MCPError as error:
        return {"error": str(error)}
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main() -> None:
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    while True:
        async with Client(server, elicitation_callback=approve) as client:
            print("{}", flush=True)
            while line := await anyio.to_thread.run_sync(sys.stdin.readline):
                if "reconnect" in (order := json.loads(line)):
                    break
                print(json.dumps(await answer(client, order)), flush=True)
            else:
                return


anyio.run(main)
