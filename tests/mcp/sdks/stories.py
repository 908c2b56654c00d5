"""Each official SDK's client, through the proxy, to each one's server. usage: stories.py IDEM"""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

IDEM, HERE = sys.argv[1], Path(__file__).parent
SDKS = {"py": sys.executable, "js": "node"}
Json = dict[str, Any]


def until(has_happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not has_happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class World:
    """The three processes. The server is over HTTP where it has to outlive the others."""

    def __init__(
        self, folder: Path, client: str, server: str, stack: contextlib.ExitStack
    ) -> None:
        self.folder, self.stack = folder, stack
        self.client_command = [SDKS[client], str(HERE / f"client.{client}")]
        self.server_command = [
            SDKS[server],
            str(HERE / f"server.{server}"),
            str(folder),
        ]
        self.upstream = ["--", *self.server_command]
        self.port = 0

    def spawn(self, command: list[str]) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        log = self.stack.enter_context((self.folder / "log").open("a"))
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def start_server(self) -> None:
        if not self.port:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
        self.server = self.spawn([*self.server_command, str(self.port)])
        self.upstream = ["--upstream", f"http://127.0.0.1:{self.port}/mcp"]

        def is_listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        until(is_listening)

    def start_client(self, config: str = "") -> None:
        (self.folder / "idem.toml").write_text(config)
        files = [
            "--ledger",
            f"{self.folder}/ledger.db",
            "--config",
            f"{self.folder}/idem.toml",
        ]
        noting_its_id = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', f"{self.folder}/proxy"]
        proxy = [*noting_its_id, IDEM, "mcp", *files, *self.upstream]
        self.client = self.spawn([*self.client_command, *proxy])
        self.hear()

    def say(self, order: Json) -> None:
        print(json.dumps(order), file=self.client.stdin, flush=True)

    def hear(self) -> Json:
        assert self.client.stdout
        answer: Json = json.loads(self.client.stdout.readline())
        return answer

    def begin(self, order: str, timeout: float = 60, **more: Any) -> None:
        self.say(
            {"arguments": {"order": order, "cents": 40, **more}, "timeout": timeout}
        )

    def charge(self, order: str, timeout: float = 60, **more: Any) -> Json:
        self.begin(order, timeout, **more)
        return self.hear()

    def charges(self) -> int:
        file = self.folder / "charges"
        return len(file.read_text().splitlines()) if file.exists() else 0

    def release(self) -> None:
        (self.folder / "release").touch()

    def states(self) -> list[str]:
        listing = [IDEM, "list", "--json", "--ledger", f"{self.folder}/ledger.db"]
        return [
            it["state"]
            for it in json.loads(subprocess.check_output(listing))["records"]
        ]


def outcome(result: Json) -> str:
    assert "error" not in result, result
    return str(result.get("_meta", {}).get("idem/outcome", "ran"))


def a_timeout_and_a_throw_charge_once_and_a_pass_twice(world: World) -> None:
    world.start_client()
    world.say({"tools": True})
    schema = next(
        it["inputSchema"] for it in world.hear()["tools"] if it["name"] == "charge"
    )
    Draft202012Validator.check_schema(schema)
    if schema.get("additionalProperties") is False:
        assert set(schema["required"]) == set(schema["properties"]), schema
    assert "idem_pass" in schema["properties"]

    assert "error" in world.charge("slow", timeout=2)
    world.release()
    until(lambda: world.states() == ["done"])
    for _retry in range(2):
        told = world.charge("slow")
        assert outcome(told) in ("held", "replayed") and "charged 40" in str(told), told
    assert world.charges() == 1

    second = {"idem_pass": told["_meta"]["idem/pass"]}
    Draft202012Validator(schema).validate({"order": "slow", "cents": 40, **second})
    outcomes = [outcome(world.charge("slow", **second)) for _resend in range(2)]
    assert (outcomes, world.charges()) == (["ran", "replayed"], 2)

    outcomes = [outcome(world.charge("throws")) for _try in range(4)]
    assert (outcomes, world.charges()) == (["ran", "held", "held", "held"], 3)


def under_a_key_a_throw_charges_once_and_the_user_approves(world: World) -> None:
    world.start_client("tools.charge = { key = 'order', approval = true }")
    outcomes = [outcome(world.charge("throws")) for _try in range(4)]
    assert (outcomes, world.charges()) == (["unknown"] * 4, 1)
    outcomes = [outcome(world.charge("A", cents=it)) for it in ("forty", "40", 40)]
    assert (outcomes, world.charges()) == (["refused", "ran", "replayed"], 2)


def a_restart_of_each_process_charges_once(world: World) -> None:
    verify = "tools.charge.verify = { tool = 'statement', find = 'paid {order}' }"
    world.start_server()
    world.start_client(verify)

    def kill_during(effects: int, process_id: int) -> None:
        world.begin("slow", cents=effects)
        until(lambda: world.charges() == effects)
        os.kill(process_id, signal.SIGKILL)

    def retry(effects: int) -> None:
        told = world.charge("slow", cents=effects)
        assert (outcome(told), world.charges()) == ("replayed", effects), told

    kill_during(1, world.server.pid)
    assert outcome(world.hear()) == "unknown"
    world.start_server()
    retry(1)

    kill_during(2, int((world.folder / "proxy").read_text()))
    assert "error" in world.hear()
    world.say({"reconnect": True})
    world.hear()
    retry(2)

    kill_during(3, world.client.pid)
    world.client.wait()
    world.start_client(verify)
    world.release()
    until(lambda: "pending" not in world.states())
    retry(3)


def play(story: Callable[[World], None], client: str, server: str) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        world = World(Path(folder), client, server, stack)
        name = f"{story.__name__.replace('_', ' ')} ({client} client, {server} server)"
        try:
            story(world)
            world.client.communicate(timeout=60)
        except Exception:
            print(f"failed: {name}\n{(world.folder / 'log').read_text()}")
            raise
        print("ok:", name)


STORIES = [
    a_timeout_and_a_throw_charge_once_and_a_pass_twice,
    under_a_key_a_throw_charges_once_and_the_user_approves,
    a_restart_of_each_process_charges_once,
]

with ThreadPoolExecutor(2) as pool:
    plays = [pool.submit(play, *it) for it in itertools.product(STORIES, SDKS, SDKS)]
for played in plays:
    played.result()
