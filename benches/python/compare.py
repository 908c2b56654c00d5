"""Times a guarded call from Python against the same call from Rust, and against a DBOS step.

python compare.py RUST_CALLER
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import idem_rs as idem
from dbos import DBOS, SetWorkflowID

ROUNDS, CALLS = 10, 300


def refunded(order: str, amount: str, reason: str) -> dict[str, str]:
    return {"by": "python", "order": order, "amount": amount, "reason": reason}


async def refunded_later(order: str, amount: str, reason: str) -> dict[str, str]:
    return refunded(order, amount, reason)


refund = idem.idempotent(refunded, name="refund", key="order", ignore="reason")
refund_later = idem.idempotent(refunded_later, name="refund", key="order", ignore="reason")
step = DBOS.step()(refunded)


def seconds_of(call: Callable[[str, str, str], object]) -> float:
    started = time.perf_counter()
    for order in range(CALLS):
        call(f"O{order}", "4.5", "broken")
    return time.perf_counter() - started


def from_rust(ledger: Path) -> float:
    return float(subprocess.check_output([sys.argv[1], ledger, "time", str(CALLS)]))


def from_python(ledger: Path) -> float:
    with idem.open(ledger).scope():
        return seconds_of(refund)


def from_asyncio(ledger: Path) -> float:
    async def calls() -> float:
        started = time.perf_counter()
        for order in range(CALLS):
            await refund_later(f"O{order}", "4.5", "broken")
        return time.perf_counter() - started

    with idem.open(ledger).scope():
        return asyncio.run(calls())


@DBOS.workflow()
def as_dbos_steps() -> float:
    """All in one workflow, whose own cost is not counted."""
    return seconds_of(step)


@DBOS.workflow()
def one_step(order: str, amount: str, reason: str) -> dict[str, str]:
    return step(order, amount, reason)


def as_keyed_dbos_steps(ledger: Path) -> float:
    """DBOS keys a workflow and not a step, so this is its way to refund an order once."""

    def keyed(order: str, amount: str, reason: str) -> None:
        with SetWorkflowID(f"{ledger.name}-{order}"):
            one_step(order, amount, reason)

    return seconds_of(keyed)


def main(folder: Path) -> None:
    database = f"sqlite:///{folder}/dbos.db"
    DBOS(config={"name": "bench", "system_database_url": database, "log_level": "ERROR"})
    DBOS.launch()
    contenders: dict[str, Callable[[Path], float]] = {
        "Rust": from_rust,
        "Python, def": from_python,
        "Python, async def": from_asyncio,
        "a DBOS step": lambda _: as_dbos_steps(),
        "a DBOS step with a key": as_keyed_dbos_steps,
    }
    rounds = [
        {
            name: run(folder / f"{number}-{at}.db")
            for at, (name, run) in enumerate(contenders.items())
        }
        for number in range(ROUNDS)
    ]
    DBOS.destroy()
    print("| Caller | A call | Against a step | Against one with a key | Of Rust's speed |")
    print("|---|--:|--:|--:|--:|")
    for name in contenders:
        milliseconds = statistics.median(it[name] for it in rounds) / CALLS * 1000
        plain, keyed, share = (
            statistics.median(it[other] / it[name] for it in rounds)
            for other in ("a DBOS step", "a DBOS step with a key", "Rust")
        )
        print(f"| {name} | {milliseconds:.2f} ms | {plain:.1f} x | {keyed:.1f} x | {share:.0%} |")


if __name__ == "__main__":
    # Beside the checkout, since /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        main(Path(scratch).absolute())
