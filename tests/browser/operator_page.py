"""Works through an incident on the operator's page, in Chromium.

Usage: scripts/with-postgres operator_page.py IDEM CHECKOUT [SCREENSHOTS]

IDEM is the built command, and CHECKOUT the built example whose ledger it serves.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright
from sites import Agent, certificate, listening, proxying, run

REASON = "The gateway's log has it, <b>delivered</b>"
DONE = {"state": "done", "result": "sent"}
LOST = {"state": "unknown", "error": "502 Bad Gateway\nupstream timed out"}
DESK, PHONE = 1200, 375


@dataclass
class Setting:
    name: str
    is_on_postgres: bool
    width: int
    is_by_keyboard: bool


SETTINGS = [
    Setting("ui", is_on_postgres=False, width=DESK, is_by_keyboard=False),
    Setting("tls", is_on_postgres=True, width=DESK, is_by_keyboard=True),
    Setting("proxy", is_on_postgres=False, width=PHONE, is_by_keyboard=False),
]


@dataclass
class Operator:
    """Uses the page with a mouse, or with nothing but keys."""

    page: Page
    setting: Setting
    shots: Path

    def reach(self, target: Locator) -> None:
        expect(target).to_be_visible()
        for _ in range(100):
            if target.evaluate("it => it === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def press(self, target: Locator, key: str) -> None:
        if self.setting.is_by_keyboard:
            self.reach(target)
            self.page.keyboard.press(key)
        else:
            target.click()

    def follow(self, name: str) -> None:
        with self.page.expect_navigation():
            self.press(self.page.get_by_role("link", name=name).first, "Enter")

    def submit(self, name: str) -> None:
        with self.page.expect_navigation():
            self.press(self.page.get_by_role("button", name=name), "Enter")

    def write(self, target: Locator, text: str) -> None:
        if self.setting.is_by_keyboard:
            self.reach(target)
            self.page.keyboard.type(text)
        elif target.evaluate("it => it.tagName") == "SELECT":
            target.select_option(label=text)
        else:
            target.fill(text)

    def field(self, name: str) -> Locator:
        return self.page.get_by_role("textbox", name=name)

    def sees(self, heading: str, name: str) -> None:
        """Photographs a page, which must fit the screen."""
        expect(self.page.get_by_role("heading", name=heading).first).to_be_visible()
        path = self.shots / f"{self.setting.name}-{name}.png"
        self.page.screenshot(path=path, full_page=True, caret="initial")
        used = self.page.evaluate("document.documentElement.scrollWidth")
        assert used <= self.setting.width, f"{name} needs {used} pixels"


def answer_the_customer(me: Operator, agent: Agent) -> None:
    page, who = me.page, {"arguments": {"customer": "c1", "cents": 4000}}
    for turn in "message-1", "message-2":
        agent.call("charge", "O7", LOST, conversation="chat-9", turn=turn, **who)
    for _ in range(40):
        agent.call("email", "O7", DONE, arguments={"customer": "c1"})
    agent.call("charge", "O8", DONE, arguments={"customer": "c10"})
    me.follow("Overview")
    expect(page.locator("svg text", has_text="UTC")).to_be_visible()
    me.sees("Duplicates suppressed", "overview")
    me.write(me.field("Customer"), "c1 ")
    me.submit("Look up")
    me.sees("Not known yet", "in-doubt")

    me.follow("charge")
    error = page.locator("dd", has_text="Bad Gateway")
    assert error.inner_text().splitlines() == LOST["error"].splitlines()
    me.press(page.get_by_role("radio", name="Done"), "Space")
    me.write(me.field("Result"), '"ch_1"')
    me.write(me.field("Reason"), REASON)
    me.write(me.field("Your name"), "on-call")
    me.sees("charge unknown", "record")
    if me.setting.is_by_keyboard:
        me.submit("Resolve")
    else:
        page.get_by_role("button", name="Resolve").dblclick()
    me.sees("charge done", "resolved")
    expect(page.get_by_text(REASON)).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)

    me.follow("O7")
    me.sees("No duplicates", "effects")
    expect(page.get_by_role("link", name="charge")).to_have_count(1)
    for phrase in ("turn message-1", "turn message-2", "1 run, 39 replays"):
        expect(page.get_by_text(phrase)).to_be_visible()
    # Replays are noted in timed batches, so only their sum over the lines is fixed.
    lines = page.locator("article", has_text="39 replays").locator("li")
    replays = re.findall(r"replayed(?: ×(\d+))?", " ".join(lines.all_inner_texts()))
    assert sum(int(count or 1) for count in replays) == 39, replays
    me.follow("Search more widely")
    me.sees("Exact matches", "search")
    me.follow("chat-9")
    me.follow("By turn")
    me.sees("Turn message-2", "conversation")


def clear_an_outage(me: Operator, agent: Agent, export: Path) -> None:
    page, orders = me.page, ["P1", "P2", "P3", "P4"]
    keys = [agent.call("payout", order, LOST)["provider_key"] for order in orders]
    me.follow("Unknown")
    me.write(me.field("Tool"), "payout")
    me.submit("Filter")
    for box in page.get_by_role("checkbox").all()[:2]:
        me.press(box, "Space")
    me.sees("Or select records 4", "outage")
    me.submit("Preview those ticked")
    agent.post("/v1/confirm", {"provider_key": keys[0]} | DONE)
    me.write(page.get_by_role("combobox"), "not applied")
    me.write(me.field("Reason"), "The gateway was down")
    me.submit("Resolve")
    me.sees("Resolved 1 record", "stale")
    expect(page.get_by_role("heading", name="Left as they are 1")).to_be_visible()

    rows = ["Payout;Key;Status", f"po_3;{keys[2]};Paid", f"po_4;{keys[3]};Failed"]
    export.write_text("\r\n".join(rows), encoding="utf-8-sig")
    me.follow("Back to")
    with page.expect_file_chooser() as chooser:
        me.press(page.get_by_label("Export"), "Space")
    chooser.value.set_files(export)
    me.write(me.field("Result column"), "payout")
    me.submit("Preview the export")
    me.write(page.get_by_role("combobox", name="“failed”"), "rejected")
    me.write(page.get_by_role("combobox", name="“paid”"), "done")
    me.write(me.field("Reason"), "The provider's export")
    me.sees("Preview", "preview")
    me.submit("Resolve")
    me.sees("Resolved 2 records", "cleared")
    answers = [agent.call("payout", order, DONE) for order in orders]
    assert [it["answer"] for it in answers] == ["replay", "run", "replay", "rejected"]
    assert answers[2]["result"] == "po_3", answers[2]


def approve_and_reopen(me: Operator, agent: Agent) -> None:
    def refund() -> str:
        policy = {"needs_approval": True}
        return str(agent.call("refund", "O7", DONE, policy=policy)["answer"])

    assert refund() == "awaiting_approval"
    me.follow("Approvals")
    me.sees("Awaiting approval 1", "approvals")
    me.follow("refund")
    me.press(me.page.get_by_role("radio", name="Approve"), "Space")
    me.write(me.field("Reason"), "The parcel came back")
    me.submit("Decide")
    assert [refund(), refund()] == ["run", "replay"]
    me.page.reload()
    me.write(me.field("Reason"), "A second parcel came back")
    me.submit("Reopen")
    me.sees("refund done reopened", "reopened")
    assert refund() == "awaiting_approval"


def work(browser: Browser, setting: Setting, programs: list[str], shots: Path) -> None:
    (idem, checkout), is_phone = programs, setting.width == PHONE
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ledger = str(folder / "ledger.db")
        if setting.is_on_postgres:
            ledger = f"{os.environ['IDEM_TEST_POSTGRES']}?schema=page_{uuid4().hex}"
        else:
            run(checkout, "--ledger", ledger)
        command = [idem, "--ledger", ledger]
        token = run(*command, "token", "create", "--role", "operator")
        serve = [*command, "serve", "--listen", "127.0.0.1:0"]
        agent = Agent(stack.enter_context(listening(*serve)), token)
        chain, key = certificate(folder)
        site = {
            "ui": lambda: listening(*command, "ui"),
            "tls": lambda: listening(*serve, "--tls-cert", chain, "--tls-key", key),
            "proxy": lambda: proxying(agent.url, chain, key),
        }
        url = stack.enter_context(site[setting.name]())

        page = browser.new_page(
            viewport={"width": setting.width, "height": 760},
            color_scheme="dark" if is_phone else "light",
            ignore_https_errors=True,
        )
        errors: list[str] = []
        requests: list[str] = []
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        me = Operator(page, setting, shots)
        page.goto(f"{url}ui/approvals")
        if setting.name != "ui":
            me.write(page.get_by_label("Operator token"), token)
            me.submit("Sign in")
        me.sees("Awaiting approval", "start")
        assert page.evaluate("document.cookie") == "", "a script could read the token"
        answer_the_customer(me, agent)
        clear_an_outage(me, agent, folder / "export.csv")
        approve_and_reopen(me, agent)
        if setting.name != "ui":
            me.submit("Sign out")
            page.goto(url)
            me.sees("Sign in", "signed-out")
        page.close()
        assert not errors, errors
        assert f"{url}ui/style.css" in requests, requests
        assert all(request.startswith(url) for request in requests), requests

        found = json.loads(run(*command, "effects", "ch_1", "--json"))
        last = found["effects"][0]["story"][-1]
        assert last["what"] == f"resolved as done ({REASON})", last
        assert last["who"].startswith("operator on-call ("), last
    print(f"Worked through the incident: {setting}")


def main(idem: str, checkout: str, screenshots: str | None = None) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH; install it"
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        browser = playwright.chromium.launch(executable_path=chromium)
        for setting in SETTINGS:
            work(browser, setting, [idem, checkout], Path(screenshots or scratch))
        browser.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
