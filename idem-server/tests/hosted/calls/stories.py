"""Stories for the Python example. Each is run by name, and prints what its provider saw."""

import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from idem import (
    Happened,
    Json,
    Ledger,
    LedgerError,
    Partly,
    Refused,
    Run,
    Verdict,
    current,
    idempotent,
    receipt,
)

URL, TOKEN = os.environ["IDEM_URL"], os.environ["IDEM_TOKEN"]
ledger = Ledger(URL, TOKEN)
effects: list[Any] = []


class Unreliable(Ledger):
    """Loses the replies to the first requests for each path, after the server has acted."""

    def __init__(self, losses: Callable[[str], int]) -> None:
        super().__init__(URL, TOKEN)
        self.losses = losses
        self.sent: list[str] = []

    def _send(self, path: str, text: str, timeout: float) -> Json:
        reply = super()._send(path, text, timeout)
        self.sent.append(path)
        if self.sent.count(path) <= self.losses(path):
            raise LedgerError(None, "the reply was lost")
        return reply


def effect(what: Any) -> int:
    effects.append(what)
    return len(effects)


def raised(call: Callable[[], object]) -> Exception:
    try:
        call()
    except (Refused, OSError, TypeError, ValueError) as error:
        return error
    raise AssertionError("the call returned")


def refusal(call: Callable[[], object]) -> str:
    error = raised(call)
    assert isinstance(error, Refused), error
    return error.kind


@idempotent(ledger, ignore=["memo"])
def charge(customer: str, cents: int, memo: str = "") -> int:
    return effect(cents)


def same_as_rust() -> None:
    @idempotent(ledger, key=["order"])
    def refund(order: int, cents: float) -> int:
        return effect("refund")

    assert refund(2**64 + 1, 400.0) == 71
    assert refund(2**64 + 2, 400) == 1
    turn = ledger.turn("chat", "1")
    for expected in (72, 2):
        step = turn.step()
        with step.call():
            assert charge("c1", 4000, "worded by Python") == expected
        step.acknowledge()


def holds_and_repeats() -> None:
    with ledger.turn("chat", "1").step().call():
        charge("c1", 10)
    turn = ledger.turn("chat", "1")
    for _blind_retry in range(2):
        step = turn.step()
        with step.call():
            assert refusal(lambda: charge("c1", 11)) == "held"
    step.acknowledge()
    with turn.step().call():
        assert (charge("c1", 11), charge("c1", 10)) == (2, 1)


def stamped() -> None:
    @idempotent(Unreliable(lambda path: 10_000 if path.endswith("settle") else 0))
    def ship() -> int:
        return effect("shipped")

    stamps: list[str | None] = []
    for expected in (1, 3):
        for _attempt in range(2):
            step = ledger.step_after("chat", "1", stamps, lane="buyer")
            with step.call("a"):
                assert charge("c1", 10) == expected
            with step.call("b"):
                assert ship() == expected + 1
        stamps = [step.stamp("a"), step.stamp("b")]


def parallel_calls() -> None:
    batch = {"a": 10, "b": 10, "c": 20}

    def make(step: Any, call_id: str) -> int:
        with step.call(call_id):
            return charge("c1", batch[call_id])

    for _attempt in range(2):
        step = ledger.turn("chat", "1").step()
        for call_id, cents in batch.items():
            step.announce(call_id, charge, customer="c1", cents=cents)
        with ThreadPoolExecutor() as pool:
            assert sorted(pool.map(functools.partial(make, step), batch)) == [1, 2, 3]
    effects.sort()


def lost_replies() -> None:
    @idempotent(Unreliable(lambda _: 2), key=["order"])
    def refund(order: str) -> int:
        return effect(order)

    assert (refund("O7"), refund("O7")) == (1, 1)


def settling_fails() -> None:
    @idempotent(Unreliable(lambda path: 10_000 if path.endswith("settle") else 0))
    def ship() -> int:
        return effect("shipped")

    turn = ledger.turn("chat", "1")
    for expected in (1, 2):
        step = turn.step()
        with step.call():
            assert ship() == expected
        step.acknowledge()


def results_that_cannot_be_stored() -> None:
    deep: Any = []
    for _ in range(200):
        deep = [deep]
    values = {"object": object(), "deep": deep}

    @idempotent(ledger, key=["kind"])
    def make(kind: str) -> Any:
        effect(kind)
        return values[kind]

    for kind, value in values.items():
        assert make(kind) is value
        assert refusal(functools.partial(make, kind)) == "result_unavailable"


def errors_and_secrets() -> None:
    @idempotent(
        ledger, key=["how"], secret=["card"], classify=lambda error: error.args[0]
    )
    def pay(how: str, card: str) -> None:
        effect(how)
        raise OSError(how, f"card {card} was refused")

    for how in ("not_applied", "not_applied", "failed", "unknown"):
        assert isinstance(raised(functools.partial(pay, how, "4242x")), OSError)
    assert refusal(lambda: pay("unknown", "4242x")) == "unknown"
    failed = raised(lambda: pay("failed", "4242x"))
    assert isinstance(failed, Refused)
    assert "card [secret] was refused" in failed.answer["records"][0]["error"]


def verified() -> None:
    sent: list[str] = []

    def find(first: Run) -> Verdict:
        assert first.provider_key == sent[0]
        return (
            Happened("found")
            if first.first_arguments["order"] in effects
            else "did_not"
        )

    @idempotent(ledger, key=["order"], verify=find, settle_seconds=0)
    def refund(order: str) -> str:
        sent.append(current().provider_key)
        if len(sent) > 1:
            effect(order)
        raise TimeoutError

    for _run in range(2):
        assert isinstance(raised(lambda: refund("O7")), TimeoutError)
    assert (refund("O7"), sent[0]) == ("found", sent[1])


def renewal() -> None:
    renewed = threading.Event()

    def watch(path: str) -> int:
        if path.endswith("renew"):
            renewed.set()
        return 0

    @idempotent(Unreliable(watch), key=["order"])
    def slow(order: str) -> int:
        assert renewed.wait(60)
        return effect(order)

    slow("O7")


def mistakes() -> None:
    class Bank:
        def charge(self, customer: str, cents: int) -> None: ...

    assert "give it a `name`" in str(raised(lambda: idempotent(ledger)(Bank.charge)))
    idempotent(ledger, name="bank_charge")(Bank.charge)
    assert "list of names" in str(raised(lambda: idempotent(ledger, skip="client_id")))
    assert TOKEN not in str(raised(lambda: Ledger(URL, f"{TOKEN}\n# for billing")))

    @idempotent(Ledger(URL, f"{TOKEN}\r\n"), key=["order"])
    def refund(order: str) -> int:
        return effect(order)

    refund("O7")


class SlowReceipts(Ledger):
    def _send(self, path: str, text: str, timeout: float) -> Json:
        if path == "/v1/receipts":
            time.sleep(0.3)
        return super()._send(path, text, timeout)


@idempotent(SlowReceipts(URL, TOKEN))
def tip() -> int:
    return effect("tip")


def acknowledged_turns() -> None:
    for turn in ("1", "2"):
        step = ledger.turn("chat", turn).step()
        with step.call():
            tip()
        step.acknowledge()


def unacknowledged_turn() -> None:
    with ledger.turn("chat", "3").step().call():
        tip()
    with ledger.turn("chat", "4").step().call():
        assert refusal(tip) == "held"


def resends() -> None:
    @idempotent(ledger, key=["order"], ignore=["reason"], provider_dedupes_seconds=60)
    def refund(order: str, /, *, reason: str = "none") -> int:
        if order == "keyed":
            assert current().provider_key
        effect([order, reason])
        if not current().resend:
            raise TimeoutError
        return 7

    for order in ("keyed", "unkeyed"):
        assert isinstance(
            raised(functools.partial(refund, order, reason="broken")), TimeoutError
        )
    assert (refund("keyed"), receipt().replayed) == (7, False)
    assert "never read its provider key" in str(raised(lambda: refund("unkeyed")))
    assert (refund("keyed"), receipt().replayed, receipt().age_seconds) == (7, True, 0)


def verifying_others() -> None:
    def by_the_run(first: Run) -> Verdict:
        return (
            Happened("found")
            if first.first_arguments["cents"] in effects
            else "did_not"
        )

    def by_its_own_call(_: Run) -> Verdict:
        return Happened("found") if 21 in effects else "did_not"

    def top_up(cents: int) -> str:
        effect(cents)
        raise TimeoutError

    for verify, state in ((by_the_run, "done"), (by_its_own_call, "unknown")):
        tool = idempotent(ledger, name=state, verify=verify, settle_seconds=0)(top_up)
        with ledger.turn("chat", "1").step().call():
            raised(functools.partial(tool, 20))
        with ledger.turn("chat", "1").step().call():
            held = raised(functools.partial(tool, 21))
        assert isinstance(held, Refused), held
        assert (held.kind, held.answer["records"][0]["state"]) == ("held", state)


def rejections() -> None:
    @idempotent(ledger, key=["order"], classify=lambda _: "rejected")
    def ship(order: str, address: str) -> str:
        effect(address)
        if address == "Mian St":
            raise ValueError("no such street")
        return "shipped"

    for is_redelivery in (False, True):
        turn = ledger.turn("chat", "1")
        for _repeat in range(2):
            step = turn.step()
            with step.call():
                error = raised(lambda: ship("O7", "Mian St"))
            assert isinstance(error, Refused) == is_redelivery, error
            step.acknowledge()
        with ledger.turn("chat", "2").step().call():
            assert ship("O7", "Main St") == "shipped"


def undoing() -> None:
    @idempotent(ledger, key=["seat"])
    def book(seat: str) -> int:
        return effect(f"book {seat}")

    @idempotent(ledger, key=["seat"], undoes="book")
    def cancel(seat: str) -> int:
        return effect(f"cancel {seat}")

    for _delivery in range(2):
        with ledger.turn("chat", "1").step().call():
            assert [book("4A"), cancel("4A"), book("4A")] == [1, 2, 3]
        turn = ledger.turn("chat", "2")
        for serial, tool in enumerate((book, cancel, book), start=4):
            step = turn.step()
            with step.call():
                assert tool("4B") == serial
            step.acknowledge()


def partly() -> None:
    def find_rows(first: Run) -> Verdict:
        left = [row for row in first.first_arguments["rows"] if row not in effects]
        return Partly(effects, {"rows": left})

    @idempotent(ledger, key=["file"], verify=find_rows, settle_seconds=0)
    def load(file: str, rows: list[int]) -> None:
        effects.extend(rows[:2])
        if rows[2:]:
            raise TimeoutError

    raised(lambda: load("users.csv", [1, 2, 3]))
    for _retry in range(2):
        whole = raised(lambda: load("users.csv", [1, 2, 3]))
        assert isinstance(whole, Refused), whole
        load("users.csv", **whole.answer["remainder"])


@idempotent(ledger, key=["order"], ignore=["reason"], needs_approval=True)
def repay(order: str, cents: int, reason: str) -> int:
    return effect([cents, reason])


def asks_for_approval() -> None:
    assert refusal(lambda: repay("O7", 400, "broken")) == "awaiting_approval"


def runs_as_approved() -> None:
    for _retry in range(2):
        assert repay("O7", 400, "to another account") == 1


globals()[sys.argv[1]]()
print(json.dumps(effects))
