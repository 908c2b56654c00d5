"""Drives the operator's page in Chromium, from signing in to resolving and approving calls.

Usage: operator_page.py IDEM CHECKOUT [SCREENSHOTS]

IDEM is the built command, and CHECKOUT the built example whose ledger it serves.
"""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from uuid import uuid4

from playwright.sync_api import Page, expect, sync_playwright

REASON = "The gateway's log has it, <b>delivered</b>"
RESULT = {"id": "text-1"}
DESK, PHONE = (1200, 800), (375, 740)


def run(*command: str) -> str:
    return subprocess.check_output(command, text=True, timeout=120).strip()


@contextmanager
def serving(idem: str, ledger: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    server = subprocess.Popen([idem, "serve", "--ledger", ledger, "--listen", address])
    try:
        deadline = time.monotonic() + 60
        while not is_listening(port):
            assert server.poll() is None, "the server ended"
            assert time.monotonic() < deadline, "the server did not start"
            time.sleep(0.05)
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def look(page: Page, shots: Path, name: str) -> None:
    """Photographs the page on a phone in the dark and on a desk, where it must fit."""
    for width, height in PHONE, DESK:
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme="light" if width == DESK[0] else "dark")
        page.screenshot(
            path=shots / f"{name}-{width}.png", full_page=True, caret="initial"
        )
        used = page.evaluate("document.documentElement.scrollWidth")
        assert used <= width, f"{name} needs {used} pixels of {width}"


def ask_to_refund(url: str, token: str) -> str:
    """The ledger's answer to a refund that needs approval."""
    call = {
        "claim": str(uuid4()),
        "tool": "refund",
        "arguments": {"order": "order-1002", "cents": 8000},
        "roles": {"key": ["order"]},
        "policy": {"needs_approval": True},
    }
    server = HTTPConnection(url.removeprefix("http://"), timeout=60)
    headers = {"Authorization": f"Bearer {token}"}
    server.request("POST", "/v1/calls", json.dumps(call), headers)
    return str(json.load(server.getresponse())["answer"])


def approve_a_refund(page: Page, url: str, token: str, shots: Path) -> None:
    assert ask_to_refund(url, token) == "awaiting_approval"
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="List them").click()
    look(page, shots, "queue")
    page.get_by_role("link", name="refund").click()
    page.get_by_role("radio", name="Approve").check()
    page.get_by_role("textbox", name="Reason").fill("The parcel came back")
    look(page, shots, "awaiting-approval")
    page.get_by_role("button", name="Decide").click()
    expect(page.get_by_text("It is approved")).to_be_visible()
    assert ask_to_refund(url, token) == "run"


def resolve_the_text(page: Page, url: str, token: str, shots: Path) -> str:
    """Returns the key of the call that it resolved."""
    page.goto(url)
    look(page, shots, "sign-in")
    page.get_by_label("Operator token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name="Unknown records 1")).to_be_visible()
    expect(page.locator("svg rect").first).to_be_visible()
    assert page.evaluate("document.cookie") == "", "a script could read the token"
    look(page, shots, "overview")

    # Was the customer whose worker was killed charged twice?
    page.get_by_label("Customer, order").fill("order-1002")
    page.get_by_role("button", name="Find records").click()
    expect(page.get_by_role("link", name="charge_card")).to_have_count(1)
    look(page, shots, "search")
    page.get_by_role("link", name="conversation-1002").first.click()
    expect(page.get_by_role("heading", name="attempt")).to_have_count(2)
    look(page, shots, "conversation")

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="send_text").first.click()
    expect(page.get_by_role("heading", name="send_text unknown")).to_be_visible()
    page.get_by_role("radio", name="Done").check()
    page.get_by_role("textbox", name="Result").fill(json.dumps(RESULT))
    page.get_by_role("textbox", name="Reason").fill(REASON)
    page.get_by_role("textbox", name="Your name").fill("on-call")
    look(page, shots, "unknown")
    page.get_by_role("button", name="Resolve").click()
    expect(page.get_by_role("heading", name="send_text done")).to_be_visible()
    expect(page.get_by_text(REASON)).to_be_visible()
    look(page, shots, "resolved")
    key = page.url.rsplit("/", 1)[1]

    approve_a_refund(page, url, token, shots)
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_text("No record is unknown")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Operator token")).to_be_visible()
    page.goto(url)
    expect(page.get_by_label("Operator token")).to_be_visible()
    return key


def in_browser(url: str, token: str, shots: Path) -> str:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH; install it"
    errors: list[str] = []
    requests: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        key = resolve_the_text(page, url, token, shots)
        browser.close()
    assert not errors, errors
    assert f"{url}/ui/style.css" in requests, requests
    assert all(request.startswith(f"{url}/") for request in requests), requests
    return key


def main(idem: str, checkout: str, screenshots: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ledger = f"{folder}/ledger.db"
        run(checkout, "--ledger", ledger)
        operator = ["--namespace", "default", "--role", "operator"]
        token = run(idem, "token", "create", "--ledger", ledger, *operator)
        with serving(idem, ledger) as url:
            key = in_browser(url, token, Path(screenshots or folder))
        shown = json.loads(run(idem, "show", key, "--ledger", ledger, "--json"))

    record, last = shown["record"], shown["history"][-1]
    assert (record["tool"], record["state"]) == ("send_text", "done"), record
    assert record["result"] == RESULT, record
    assert (last["event"], last["detail"]) == ("resolved", REASON), last
    assert last["by"].startswith("on-call (token "), last
    print(f"Resolved send_text {key[:12]} in the browser.")


if __name__ == "__main__":
    main(*sys.argv[1:])
