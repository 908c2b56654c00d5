"""Drives real MCP servers through `idem mcp` with the official Python client.

usage: real_servers.py IDEM FILESYSTEM_SERVER GIT_SERVER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp_types import REQUEST_TIMEOUT

IDEM, FILESYSTEM_SERVER, GIT_SERVER = sys.argv[1:]
HOLD_REPLY = str(Path(__file__).with_name("hold_reply.py"))


def connect(command: list[str], mode: str) -> Client:
    server = StdioServerParameters(command=command[0], args=command[1:])
    return Client(server, mode=mode)


def proxy(folder: Path) -> list[str]:
    return [IDEM, "mcp", "--ledger", str(folder / "ledger.db"), "--"]


async def edit_retry_and_edit_again(folder: Path, prefix: list[str]) -> list[int]:
    """How often the line is in the file after the retry, and after a deliberate second edit."""
    notes = folder / "notes.txt"
    notes.write_text("# Notes\n")
    edit = {
        "path": str(notes),
        "edits": [{"oldText": "# Notes", "newText": "# Notes\nbuy milk"}],
    }
    server = [sys.executable, HOLD_REPLY, str(folder), FILESYSTEM_SERVER, str(folder)]
    async with connect(prefix + server, "legacy") as client:
        await client.list_tools()
        try:
            await client.call_tool("edit_file", edit, read_timeout_seconds=2)
        except MCPError as error:
            assert error.code == REQUEST_TIMEOUT, error
        else:
            raise AssertionError("the reply was held back, yet the call returned")
        while not (folder / "held").exists():
            await anyio.sleep(0.01)
        # The ping's reply shows that the cancellation before it has arrived.
        await client.session.send_ping()
        (folder / "release").touch()

        counts, meta = [], None
        for _ in range(2):
            result = await client.call_tool("edit_file", edit, meta=meta)
            assert "buy milk" in str(result.content), result
            counts.append(notes.read_text().count("buy milk"))
            meta = {"idem/pass": (result.meta or {}).get("idem/pass", "")}
        return counts


async def without_the_proxy_a_retried_edit_lands_twice(folder: Path) -> None:
    counts = await edit_retry_and_edit_again(folder, [])
    assert counts == [2, 3], counts


async def a_retried_edit_lands_once_and_a_second_edit_again(folder: Path) -> None:
    counts = await edit_retry_and_edit_again(folder, proxy(folder))
    assert counts == [1, 2], counts


async def git_commits_once_for_one_key_on_2026_07_28(folder: Path) -> None:
    repo = folder / "repo"

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", repo, *arguments], text=True)

    repo.mkdir()
    git("init", "--quiet")
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.com")
    git("commit", "--quiet", "--allow-empty", "--message", "Start")
    where = {"repo_path": str(repo)}
    command = [*proxy(folder), GIT_SERVER, "--repository", str(repo)]
    async with connect(command, "2026-07-28") as client:
        assert client.protocol_version == "2026-07-28"
        for name in ["first.txt", "second.txt"]:
            (repo / name).write_text(name)
            for tool, arguments, meta in [
                ("git_add", {"files": [name]}, None),
                ("git_commit", {"message": "Add a file"}, {"idem/key": "commit-1"}),
                ("git_status", {}, None),
            ]:
                result = await client.call_tool(tool, where | arguments, meta=meta)
                assert not result.is_error, result
    assert git("log", "--format=%s").splitlines() == ["Add a file", "Start"]
    assert git("status", "--short") == "A  second.txt\n"


async def main() -> None:
    for story in [
        without_the_proxy_a_retried_edit_lands_twice,
        a_retried_edit_lands_once_and_a_second_edit_again,
        git_commits_once_for_one_key_on_2026_07_28,
    ]:
        with tempfile.TemporaryDirectory() as folder, anyio.fail_after(120):
            await story(Path(folder).resolve())
        print("ok:", story.__name__.replace("_", " "))


if __name__ == "__main__":
    anyio.run(main)
