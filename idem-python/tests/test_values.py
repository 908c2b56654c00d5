"""The key vectors, and the types of a replay."""

import enum
import json
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import idem_rs as idem
import pydantic
import pytest

VECTORS = json.loads((Path(__file__).parents[2] / "docs/key-vectors.json").read_text())
TYPES = {
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "local-datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "duration": lambda seconds: timedelta(seconds=float(seconds)),
    "uuid": UUID,
    "bytes": bytes.fromhex,
    "integer": int,
    "set": lambda items: set(json.loads(items)),
    "map": lambda pairs: dict(json.loads(pairs)),
}
# `Key::derive` is Rust's alone, and a keyed vector needs the salt that only its test can set.
KEYS = [it for it in VECTORS["keys"] if it["kind"] != "numbered" and "keyed" not in it]


def stored(ledger, value):
    """The canonical form that the ledger has of `value`."""
    tool = idem.idempotent(name="tool")(lambda value: idem.current()._native.arguments())
    with ledger.turn("chat", "message").step():
        return tool(value).removeprefix('{"value":').removesuffix("}")


@pytest.mark.parametrize("vector", VECTORS["canonical"], ids=lambda it: it["name"])
def test_json_has_its_canonical_form(ledger, vector):
    value, expected = json.loads(vector["input"]), vector["canonical"]
    if vector["name"] == "the deepest nesting":
        # The object of the arguments is its first level.
        (value,), expected = value, expected[1:-1]
    assert stored(ledger, value) == expected


@pytest.mark.parametrize("vector", VECTORS["typed"], ids=lambda it: it["input"])
def test_a_typed_value_has_its_canonical_form(ledger, vector):
    assert stored(ledger, TYPES[vector["type"]](vector["input"])) == vector["canonical"]


@pytest.mark.parametrize("vector", VECTORS["blank"], ids=lambda it: it["input"])
def test_a_blank_value_is_no_business_key(scoped, vector):
    with pytest.raises(idem.Invalid, match="`order`"):
        idem.idempotent(name="tool", key="order")(lambda order: None)(json.loads(vector["input"]))


def keys_of_this_run():
    return [idem.current().key, idem.current().provider_key]


@pytest.mark.parametrize("vector", KEYS, ids=lambda it: it["name"])
def test_a_call_has_its_key(ledger, vector):
    roles = vector.get("roles", [])
    if "value" in vector:
        roles = [{"name": "order", "role": "key", "json": vector["value"]}]
    arguments = json.loads(vector.get("arguments", "{}"))
    arguments |= {it["name"]: json.loads(it["json"]) for it in roles}
    options = {
        role: [it["name"] for it in roles if it["role"] == role] for role in ("key", "ignore")
    }
    if vector["kind"].startswith("once"):
        options["once"] = vector["kind"].removeprefix("once-")
    tool = idem.idempotent(name=vector.get("tool", "none"), **options)(
        lambda **_: keys_of_this_run()
    )

    def inside(order):
        if vector["kind"] == "part":
            return idem.part(vector["label"], keys_of_this_run)
        return [tool(**arguments) for _ in range(vector["occurrence"] + 1)][-1]

    ledger = ledger.namespace(vector.get("namespace", "default"))
    turn = ledger.turn(vector.get("conversation", "chat"), vector.get("turn", "message"))
    for _ in range(1 if "parent" in vector else vector.get("occurrence", 0) + 1):
        with turn.step() as step, ExitStack() as stack:
            if "again" in vector:
                stack.enter_context(idem.again(vector["again"]))
            parent = idem.idempotent(
                inside, name="charge", key="order", skip=("vector", "arguments")
            )
            keys = parent("O7") if "parent" in vector else tool(**arguments)
        step.acknowledge()
    assert keys == [vector["key"], vector["provider_keys"][0]]


@pytest.mark.parametrize("vector", VECTORS["occurrences"], ids=lambda it: it["name"])
def test_identical_calls_have_their_numbers(ledger, vector):
    charge = idem.idempotent(name="charge", replan="run")(lambda **_: idem.current().key)
    turn = ledger.turn("c", "t")
    for expected in vector["steps"]:
        step = turn.step()
        for call in expected["calls"]:
            with step.call(call["id"] or ""):
                assert charge(**json.loads(call["arguments"])) == call["key"]
        for call_id in expected["discarded"]:
            step.discard(call_id)
        if expected["acknowledged"]:
            step.acknowledge()


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclass(frozen=True)
class Line:
    price: Decimal
    colour: Colour

    def __post_init__(self):
        object.__setattr__(self, "price", self.price * 2)


class Receipt(pydantic.BaseModel):
    receipt_id: UUID = pydantic.Field(alias="id")
    total: Decimal
    paid_at: datetime


RECEIPT = Receipt(id=UUID(int=7), total="4.50", paid_at=datetime(2026, 6, 1, tzinfo=timezone.utc))
RESULTS = [
    None,
    1.0,
    2**80,
    {"z": 1, "a": [True]},
    {"$idem": "not a tag"},
    {"total": Decimal("4.50"), "lines": [Line(Decimal(1), Colour.RED)]},
    {1: (b"\0\xff", frozenset([date(2026, 6, 1)]))},
    Point(1, Decimal(2)),
    Line(Decimal(1), Colour.RED),
    RECEIPT,
]


@pytest.mark.parametrize("is_annotated", [False, True])
@pytest.mark.parametrize("result", RESULTS, ids=lambda it: type(it).__name__)
def test_a_replay_has_the_types_of_the_first_result(scoped, result, is_annotated):
    def tool(order):
        return result

    tool.__annotations__ = {"return": type(result)} if is_annotated else {}
    guarded = idem.idempotent(tool, key="order", skip="result")
    with idem.receipts() as receipts:
        first, replay = guarded("O7"), guarded("O7")
    assert first is result and receipts[1].replayed
    assert replay == result and repr(replay).replace("TzInfo(0)", "datetime.timezone.utc") == repr(
        result
    )


def test_an_annotated_result_is_plain_json_for_other_languages(scoped):
    @idem.idempotent(key="order")
    def pay(order) -> Receipt:
        return RECEIPT

    pay("O7")
    assert scoped.latest("pay", "O7").result["total"] == "4.50"


def test_a_result_that_no_longer_fits_its_annotation_is_not_run_again(tmp_path):
    def old(order) -> str:
        return "paid"

    def new(order) -> Receipt:
        pytest.fail("it ran")

    with idem.open(tmp_path / "ledger.db").scope():
        idem.idempotent(old, name="pay", key="order")("O7")
    with idem.open(tmp_path / "ledger.db").scope(), pytest.raises(idem.ResultUnavailable):
        idem.idempotent(new, name="pay", key="order")("O7")


def test_stored_forms_never_change(scoped):
    result = {"at": (Decimal("4.50"), b"\0"), "by": {1: Colour.RED}}
    idem.idempotent(name="pay", key="order", skip="result")(lambda order: result)("O7")
    at = ["tuple", {"0": ["decimal"], "1": ["bytes"]}]
    by = ["map", ["list", {"0": ["list", {"1": ["class", f"{__name__}:Colour", None]}]}]]
    plain = {"at": ["4.50", [0]], "by": [[1, "red"]]}
    assert scoped.latest("pay", "O7").result == {"$idem": [plain, ["dict", {"at": at, "by": by}]]}
