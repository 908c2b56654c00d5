"""A call that one language ran is replayed by the other two."""

import json
import os
import subprocess
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import idem_rs as idem
import pytest


@idem.idempotent(key="order", ignore="reason")
def refund(order: str, amount: Decimal, reason: str = "in Python's words") -> dict:
    return {"by": "python"}


@idem.idempotent
def ship(id: int, label: bytes, at: datetime) -> str:
    return "python"


def in_python(location, order):
    at = datetime(2026, 6, 1, 11, 30, tzinfo=timezone(timedelta(hours=2)))
    with idem.open(location).step_after(order, "message-1", []):
        return [refund(order, Decimal("4.50"))["by"], ship(2**64 + 1, b"\0\xff", at)]


def in_node(location, order):
    program = f"{os.environ['IDEM_TEST_NODE']}/caller.cjs"
    return json.loads(subprocess.check_output(["node", program, location, order]))


def in_rust(location, order):
    return json.loads(
        subprocess.check_output([os.environ["IDEM_TEST_RUST"], location, "call", order])
    )


@pytest.mark.node
def test_each_language_replays_the_others_calls(tmp_path):
    callers = {"python": in_python, "node": in_node, "rust": in_rust}
    for first, runs in callers.items():
        for caller in [runs, *callers.values()]:
            assert caller(tmp_path / "ledger.db", f"order of {first}") == [first, first]
