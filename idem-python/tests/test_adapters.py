"""One list of stories, told to every framework.

Each host in `hosts/`, and `idem-node/tests/host.mjs`, is a real agent in a process of its own. This file
is its model and its bank, over HTTP.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

HOSTS = Path(__file__).parent / "hosts"
NODE = ["node", f"{os.environ.get('IDEM_TEST_NODE')}/host.mjs"]
COMMANDS = {
    "langchain": [sys.executable, HOSTS / "langchain_host.py", "agent"],
    "langgraph": [sys.executable, HOSTS / "langchain_host.py", "graph"],
    "openai-agents": [sys.executable, HOSTS / "openai_agents_host.py", "run"],
    "openai-agents-streamed": [sys.executable, HOSTS / "openai_agents_host.py", "streamed"],
    "pydantic-ai": [sys.executable, HOSTS / "pydantic_ai_host.py"],
    "ai-6": [*NODE, "ai", "generate"],
    "ai-6-streamed": [*NODE, "ai", "stream"],
    "ai-7": [*NODE, "ai7", "generate"],
    "ai-7-streamed": [*NODE, "ai7", "stream"],
}
KILL = "the host is killed while it waits for this response"
REPLAY, HOLD, DOUBT = "was already made", "was held", "may or may not"


def call(tool, cents=10, memo="rent"):
    return {"name": tool, "arguments": {"cents": cents, "memo": memo}}


def charge(cents=10, memo="rent"):
    return call("charge", cents, memo)


class Host:
    def __init__(self, command):
        self.command, self.process = command, None

    def ask(self, request):
        if not self.process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, text=True, **pipes)
        process = self.process
        print(json.dumps(request), file=process.stdin, flush=True)
        return process.stdout.readline().strip() or "killed"

    def kill(self):
        if process := self.process:
            self.process = None
            process.kill()
            process.wait()


class Story:
    def __init__(self, host, folder):
        self.host, self.folder = host, folder
        self.charged, self.prompts, self.script = [], [], []
        self.numbers, self.moved_on = itertools.count(), threading.Event()
        self.lose_transcript()
        story = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                reply = json.dumps(getattr(story, self.path.strip("/"))(body)).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # a killed host reads no reply
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def model(self, prompt):
        self.prompts.append(json.dumps(prompt))
        if self.charged:
            self.moved_on.set()
        calls = self.script.pop(0) if self.script else []
        if calls == KILL:
            return self.host.kill()
        return [{"id": f"call_{next(self.numbers)}", **it} for it in calls]

    def bank(self, asked):
        if asked["memo"] == "declined once" and not (self.folder / "declined").exists():
            (self.folder / "declined").touch()
            return "declined"
        self.charged.append(asked["cents"])
        receipt = f"receipt-{len(self.charged)}"
        if asked["memo"] == "hangs":
            self.moved_on.wait()
        if asked["memo"] == "kills":
            self.host.kill()
        return receipt

    def lose_transcript(self):
        self.store = self.folder / f"store-{next(self.numbers)}"
        self.store.mkdir()

    def run(self, action, *script, turn="message-1", ends="done"):
        """Returns what the model read last."""
        self.script = list(script)
        request = {
            "action": action,
            "url": f"http://127.0.0.1:{self.server.server_port}",
            "ledger": str(self.folder / "ledger.db"),
            "store": str(self.store),
            "turn": turn,
        }
        assert self.host.ask(request) == ends
        assert not self.script
        assert not [prompt for prompt in self.prompts if "stamps" in prompt or '"idem"' in prompt]
        return self.prompts[-1]


def case(name):
    return pytest.param(name, marks=[pytest.mark.node] if name.startswith("ai-") else [])


@pytest.fixture(scope="module", params=map(case, COMMANDS))
def host(request):
    host = Host(COMMANDS[request.param])
    yield host
    host.kill()


@pytest.fixture
def story(host, tmp_path):
    story = Story(host, tmp_path)
    yield story
    story.moved_on.set()
    story.server.shutdown()


def test_a_plain_retry_replays(story):
    assert REPLAY not in story.run("say", [charge()])
    story.lose_transcript()
    read = story.run("say", [charge()])
    assert story.charged == [10]
    assert "receipt-1" in read and REPLAY in read


def test_a_real_repeat_runs_in_the_same_turn_and_in_the_next(story):
    story.run("say", [charge()], [charge()])
    read = story.run("say", [charge()], turn="message-2")
    assert story.charged == [10, 10, 10]
    assert REPLAY not in read and HOLD not in read


def test_a_reworded_retry_is_held_until_the_model_has_read_the_hold(story):
    story.run("say", [charge()])
    story.lose_transcript()
    read = story.run("say", [charge(memo="the rent")])
    assert story.charged == [10]
    assert HOLD in read and "receipt-1" in read

    story.lose_transcript()
    story.run("say", [charge(20)], [charge(20)])
    assert story.charged == [10, 20]


def test_try_again_under_a_new_turn_id_is_held(story):
    story.run("say", [charge()])
    story.lose_transcript()
    assert HOLD in story.run("say", [charge()], turn="message-2")
    assert story.charged == [10]


def test_a_timeout_after_the_effect_is_not_charged_again(story):
    slow = call("slow_charge", memo="hangs")
    read = story.run("say", [slow], [slow])
    assert story.charged == [10]
    assert DOUBT in story.prompts[-2]
    # A thread that was abandoned finishes, and a coroutine that was cancelled cannot.
    assert REPLAY in read or "It was not run again" in read


def test_an_error_after_the_guarded_call_does_not_make_its_retry_a_repeat(story):
    read = story.run("say", [call("clumsy_charge")], [call("clumsy_charge")])
    assert story.charged == [10]
    assert "has taken effect" in read


def test_a_declined_charge_runs_when_the_model_repeats_it(story):
    read = story.run("say", [charge(memo="declined once")], [charge(memo="declined once")])
    assert story.charged == [10]
    assert "had no effect" in read


def test_a_kill_between_steps_is_resumed_and_its_repeat_runs(story):
    story.run("say", [charge()], KILL, ends="killed")
    story.run("resume", [charge()])
    assert story.charged == [10, 10]


def test_a_kill_inside_the_tool_is_resumed_as_a_doubt(story):
    story.run("say", [charge(memo="kills")], ends="killed")
    read = story.run("resume", [charge(memo="kills")])
    assert story.charged == [10]
    assert DOUBT in read


def test_an_approved_second_charge_runs_in_another_process(story):
    story.run("say", [call("big_charge")], ends="paused")
    story.run("approve", [call("big_charge"), call("big_charge")], ends="paused")
    assert story.charged == [10]
    story.host.kill()
    story.run("approve")
    assert story.charged == [10, 10, 10]
    assert HOLD not in story.run("say", [charge(20)], turn="message-2")


def test_parallel_identical_calls_each_run_once(story):
    story.run("say", [charge(), charge(), charge(20)])
    story.lose_transcript()
    read = story.run("say", [charge(20), charge(), charge()])
    assert sorted(story.charged) == [10, 10, 20]
    assert read.count(REPLAY) == 3


def test_summarised_history_keeps_what_was_seen(story):
    story.run("say", [charge()], [charge(20)], KILL, ends="killed")
    assert "receipt-1" not in story.run("summarise", [charge()])
    assert story.charged == [10, 20, 10]
    story.lose_transcript()
    assert story.run("say", [charge()], [charge(20)], [charge()]).count(REPLAY) == 3
    assert story.charged == [10, 20, 10]


def test_a_sub_agent_has_a_lane_and_remembers_its_earlier_calls(story):
    delegation = [[{"name": "delegate", "arguments": {"input": "pay"}}], [charge()], []]
    story.run("say", [charge()], *delegation, *delegation)
    assert story.charged == [10, 10, 10]
    story.lose_transcript()
    story.run("say", [charge()], *delegation, *delegation)
    assert story.charged == [10, 10, 10]
