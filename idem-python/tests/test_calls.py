"""The decorator and its options. `effects` is the fake provider."""

import asyncio
import inspect
import logging
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import idem_rs as idem
import pydantic
import pytest


def test_the_signature_and_docstring_stay():
    async def refund(order: str, amount: Decimal, *, reason: str = "") -> int:
        """Refunds an order."""

    guarded = idem.idempotent(key="order", ignore=["reason"])(refund)
    assert inspect.signature(guarded) == inspect.signature(refund)
    assert (guarded.__doc__, inspect.iscoroutinefunction(guarded)) == ("Refunds an order.", True)


def test_a_business_key_replays_however_it_is_called_and_says_so(scoped):
    effects = []

    @idem.idempotent(key="order", ignore="reason")
    def refund(order, amount=Decimal("4.00"), reason=""):
        effects.append(amount)
        return len(effects)

    with idem.receipts() as receipts:
        assert [refund("O7"), refund(amount=Decimal(4), order="O7", reason="late")] == [1, 1]
    assert [(it.replayed, it.age is None) for it in receipts] == [(False, True), (True, False)]
    with pytest.raises(idem.Conflict) as conflict:
        refund("O7", Decimal(5))
    assert (conflict.value.fields, conflict.value.record.result) == (["amount"], 1)
    with idem.again("message-9"):
        assert [refund("O7"), refund("O7")] == [2, 2]
    with scoped.namespace("acme").scope():
        assert refund("O7") == 3


def test_a_step_is_a_retry_until_it_is_acknowledged(ledger):
    effects = []
    charge = idem.idempotent(name="charge")(lambda cents: effects.append(cents))
    turn = ledger.turn("chat", "message-1")
    for _ in range(2):
        with turn.step() as step:
            charge(10)
    assert effects == [10]
    step.acknowledge()
    with ledger.resume(turn.checkpoint()).step():
        charge(10)
    assert effects == [10, 10]
    with ledger.turn("chat", "message-1").step(), pytest.raises(idem.Held) as held:
        charge(11)
    assert len(held.value.records) == 2 and "charge" in held.value.notice
    assert len(ledger.recap("chat", "message-1").ran) == 2


def test_stamps_tell_a_repeat_from_a_retry_unless_the_call_was_discarded(ledger):
    effects = []
    charge = idem.idempotent(name="charge")(lambda cents: effects.append(cents))

    def stamp_after(stamps, is_shown=True):
        step = ledger.step_after("chat", "message-1", stamps)
        with step.call("call_1"):
            charge(10)
        if not is_shown:
            step.discard("call_1")
        return step.stamp("call_1")

    stamp = stamp_after([stamp_after([], is_shown=False)])
    assert effects == [10]
    stamp_after([stamp])
    assert effects == [10, 10]


def test_calls_that_are_gathered_do_not_hold_each_other(ledger):
    effects = []

    @idem.idempotent
    async def charge(cents):
        effects.append(cents)

    async def respond(*amounts):
        step = ledger.step_after("chat", "message-1", [])
        await asyncio.gather(*(step.acall(str(at), charge(it)) for at, it in enumerate(amounts)))

    asyncio.run(respond(10, 10))
    asyncio.run(respond(20, 10, 10))
    assert effects == [10, 10, 20]


@pytest.mark.parametrize(
    ("sort", "refusal", "runs"),
    [
        ("unknown", idem.Unknown, 1),
        (("failed", "fraud"), idem.Failed, 1),
        ("not_applied", OSError, 2),
        ("rejected", OSError, 2),
        ("not-applied", idem.Unknown, 1),
        (None, idem.Unknown, 1),
    ],
)
def test_classify_decides_what_a_retry_gets(scoped, sort, refusal, runs):
    effects = []

    @idem.idempotent(key="order", classify=lambda _: sort)
    def pay(order):
        effects.append(order)
        raise OSError("\udcff")

    with pytest.raises(OSError):
        pay("O7")
    with pytest.raises(refusal):
        pay("O7")
    assert len(effects) == runs


def test_a_failure_inside_a_result_is_returned_and_not_replayed(scoped):
    statuses = [200, 503]

    @idem.idempotent(
        key="order", skip="statuses", classify_ok=lambda it: "not_applied" if it == 503 else None
    )
    def pay(order):
        return statuses.pop()

    assert [pay("O7"), pay("O7"), pay("O7")] == [503, 200, 200]


def test_retries_get_the_tools_own_error_or_a_mapped_one(scoped):
    class Fraud(Exception):
        def __init__(self, *, score):
            super().__init__("fraud")
            self.score = score

    effects = []

    @idem.idempotent(
        key="order", classify=lambda _: "failed", replay_errors=[Fraud], map_err=LookupError
    )
    def pay(order, cents=1):
        effects.append(order)
        raise Fraud(score=Decimal("0.9"))

    for _ in range(2):
        with pytest.raises(Fraud, match="fraud") as raised:
            pay("O7")
        assert raised.value.score == Decimal("0.9")
    with pytest.raises(LookupError, match="different"):
        pay("O7", 2)
    assert effects == ["O7"]


class Request(pydantic.BaseModel):
    order: str
    reason: str


def test_a_resend_has_the_first_key_and_wording(scoped):
    sent = []

    @idem.idempotent(
        flatten="request", key="order", ignore=["reason", "tip"], provider_dedupes=timedelta(days=1)
    )
    def refund(request: Request, tip: Decimal):
        sent.append((idem.current().provider_key, request, tip))
        if not idem.current().is_resend:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        refund(Request(order="O7", reason="broken"), Decimal("1.5"))
    refund(Request(order="O7", reason="it broke"), Decimal(2))
    assert sent == [sent[0]] * 2


def test_verify_gets_the_run_and_the_skipped_arguments(scoped):
    class Bank:
        def __init__(self):
            self.refunds = {}

        async def find(self, run):
            return idem.Happened(self.refunds[run.provider_key])

        @idem.idempotent(key="order", skip="self", verify=find)
        async def refund(self, order):
            self.refunds[idem.current().provider_key] = Decimal(len(self.refunds))
            raise TimeoutError

    bank = Bank()
    with pytest.raises(TimeoutError):
        asyncio.run(bank.refund("O7"))
    assert [asyncio.run(bank.refund("O7")) for _ in range(2)] == [Decimal(0)] * 2
    assert len(bank.refunds) == 1


def test_before_is_asked_ahead_of_a_run_and_never_of_a_replay(scoped):
    account = {"balance": 0}

    def has_funds(order, cents):
        if account["balance"] < cents:
            raise ValueError("too little")

    @idem.idempotent(key="order", skip="account", before=has_funds)
    def pay(order, cents):
        account["balance"] -= cents

    with pytest.raises(ValueError):
        pay("O7", 10)
    account["balance"] = 10
    pay("O7", 10)
    pay("O7", 10)
    assert account["balance"] == 0


def test_a_seat_is_booked_cancelled_and_booked_again(ledger):
    effects = []
    book = idem.idempotent(name="book", key="seat")(lambda seat: effects.append("book"))
    cancel = idem.idempotent(name="cancel", key="seat", undoes="book")(
        lambda seat: effects.append("cancel")
    )
    for _ in range(2):
        with ledger.turn("chat", "message-1").step():
            for tool in (book, cancel, book):
                tool("4A")
    assert effects == ["book", "cancel", "book"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": "seat", "undoes": "reserve"}, "key `seat` .* which has the key `flight`, `seat`"),
        ({"key": ("trip", "seat"), "undoes": "reserve"}, "give both the same key"),
        (
            {"key": ("flight", "seat"), "default": {"seat": "4A"}, "undoes": "reserve"},
            "same `default`",
        ),
        ({"key": ("flight", "seat"), "undoes": "resreve"}, "correct the name"),
    ],
)
def test_an_undoing_that_could_not_find_its_call_is_refused(scoped, options, cause):
    effects = []
    cancel = idem.idempotent(name="release", **options)(lambda **call: effects.append("release"))
    idem.idempotent(name="reserve", key=("flight", "seat"))(lambda flight, seat: 1)("F1", "4A")
    with pytest.raises(idem.Invalid, match=cause):
        cancel(flight="F1", trip="F1", seat="4A")
    assert effects == []


def test_so_is_one_that_would_look_for_a_secret_key_in_clear(scoped):
    idem.idempotent(name="enrol", key="card", secret="card")(lambda card: 1)("4242")
    with pytest.raises(idem.Invalid, match="whose key `card` is secret"):
        idem.idempotent(name="expel", key="card", undoes="enrol")(lambda card: 1)("4242")


def test_so_is_one_whose_secret_key_has_another_default(scoped):
    def tool(name, default, **options):
        roles = {"key": ("card", "pin"), "secret": "pin", "default": {"pin": default}}
        return idem.idempotent(name=name, **roles, **options)(lambda card, pin: 1)

    tool("issue", "0000")("C1", "0000")
    with pytest.raises(idem.Invalid, match="`pin` has another default") as refusal:
        tool("revoke", "1111", undoes="issue")("C1", "0000")
    assert "0000" not in str(refusal.value)


def test_so_is_one_that_has_text_for_a_number(scoped):
    effects = []
    idem.idempotent(name="hire", key="car")(lambda car: 1)(12)
    give_back = idem.idempotent(name="return", key="car", undoes="hire")
    with pytest.raises(idem.Invalid, match="the same type"):
        give_back(lambda car: effects.append(car))("12")
    assert effects == []


def test_an_undoing_runs_if_it_finds_its_call_or_has_that_tools_key(scoped):
    rent = idem.idempotent(name="rent", key="bike")(lambda bike: "rented")
    by_number = idem.idempotent(name="park", key="number", undoes="rent")(lambda number: "parked")
    by_bike = idem.idempotent(name="dock", key="bike", undoes="rent")(lambda bike: "docked")
    assert (rent(7), by_number(7), by_bike(8)) == ("rented", "parked", "docked")
    with pytest.raises(idem.Undone):
        rent(7)


def test_a_renamed_or_added_argument_keeps_the_key(tmp_path):
    effects = []

    def old(order, cents):
        effects.append(cents)

    def new(order, amount, currency="EUR"):
        effects.append(amount)

    deploy = {"rename": {"amount": "cents"}, "default": {"currency": "EUR"}}
    for tool, options in ((old, {}), (new, deploy)):
        with idem.open(tmp_path / "ledger.db").scope():
            idem.idempotent(tool, name="pay", key="order", **options)("O7", 10)
    assert effects == [10]


def test_a_secret_is_stored_nowhere_and_still_replays(tmp_path):
    @idem.idempotent(key="order", secret="card")
    def pay(order, card):
        return {"paid with": card.get_secret_value()}

    with idem.open(tmp_path / "ledger.db").scope():
        results = [pay("O7", pydantic.SecretStr("4242-4242-4242")) for _ in range(2)]
        assert results == [{"paid with": "4242-4242-4242"}] * 2
    assert not [file for file in tmp_path.iterdir() if b"4242-4242" in file.read_bytes()]


def test_parts_resume_and_are_compensated_in_reverse(scoped):
    effects, shipping = [], [ValueError("no such address"), ConnectionRefusedError()]

    def classify(error):
        return "rejected" if isinstance(error, ValueError) else "not_applied"

    async def do(what):
        effects.append(what)
        return what

    async def ship():
        raise shipping.pop()

    @idem.idempotent(key="order", skip="shipping", resumable=True, classify=classify)
    async def checkout(order):
        for label in ("reserve", "charge"):
            undo = idem.Compensation(f"undo-{label}", lambda done: do(f"undo {done}"))
            await idem.apart(label, lambda label=label: do(label), compensate=undo)
        await idem.apart("ship", ship, classify=classify)

    for error in (ConnectionRefusedError, ValueError):
        with pytest.raises(error):
            asyncio.run(checkout("O7"))
    assert effects == ["reserve", "charge", "undo charge", "undo reserve"]
    assert scoped.latest("checkout", "O7").state == "rejected"


def test_a_plain_function_that_returns_a_coroutine_is_done_only_when_that_is(scoped):
    effects = []

    async def send(order):
        effects.append(idem.current().provider_key)
        if order == "lost":
            raise TimeoutError
        return order

    wrapper = idem.idempotent(name="send", key="order")(lambda order: send(order))

    async def story():
        assert [await wrapper("O7"), await wrapper("O7")] == ["O7", "O7"]
        with pytest.raises(TimeoutError):
            await wrapper("lost")
        with pytest.raises(idem.Unknown):
            await wrapper("lost")

    asyncio.run(story())
    assert len(effects) == 2


def test_a_cancellation_or_an_interrupt_leaves_doubt(scoped):
    @idem.idempotent(key="order")
    async def hang(order):
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    @idem.idempotent(key="order", classify=lambda _: "not_applied")
    def interrupted(order):
        raise KeyboardInterrupt

    for call, error in (
        (lambda: asyncio.run(hang("O7")), asyncio.CancelledError),
        (lambda: interrupted("O7"), KeyboardInterrupt),
    ):
        with pytest.raises(error):
            call()
        with pytest.raises(idem.Unknown):
            call()


def test_a_result_that_cannot_be_stored_still_reaches_its_caller(scoped, caplog):
    socket = object()
    connect = idem.idempotent(name="connect", key="host")(lambda host: socket)
    with caplog.at_level(logging.WARNING, "idem"):
        assert connect("a") is socket
    assert "object could not be rebuilt" in caplog.text
    with pytest.raises(idem.ResultUnavailable):
        connect("a")


@dataclass
class Order:
    total: float


def contains_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value",
    [
        object(),
        Order(float("nan")),
        Decimal("Infinity"),
        Decimal("1e999999999"),
        {1: "a", "1": "b"},
        "\ud800",
        pydantic.SecretStr("4242"),
        iter([1]),
        contains_itself(),
    ],
    ids=lambda it: type(it).__name__,
)
def test_an_argument_with_no_canonical_form_is_named_and_nothing_runs(scoped, value):
    pay = idem.idempotent(name="pay", key="order")(lambda order, basket: pytest.fail("it ran"))
    with pytest.raises(idem.Invalid, match="`basket`"):
        pay("O7", value)
    assert scoped.records().records == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"secret": "crad"}, "`crad` has a role"),
        ({"keys": "order"}, "`keys` is not an option"),
        ({"key": "order", "ignore": "order"}, "both"),
        ({"key": "order", "once": "turn"}, "already runs once"),
        ({"undoes": "book"}, "same `key`"),
        ({"key": "order", "undoes": "pay"}, "undoes itself"),
        ({"provider_dedupes": 86400}, "provider_dedupes: write a duration with its unit"),
        ({"verify": True}, "must be a function"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(options, words):
    with pytest.raises(idem.Invalid, match=words):
        idem.idempotent(name="pay", **options)(lambda order, card: None)


def test_a_call_with_no_place_or_anothers_name_does_not_run(ledger):
    def first(order):
        return 1

    def second(order):
        pytest.fail("it ran")

    with pytest.raises(idem.NoLedger):
        idem.idempotent(second, key="order")("O7")
    with ledger.scope():
        with pytest.raises(idem.NoTurn):
            idem.idempotent(second)("O7")
        with pytest.raises(idem.Invalid, match="outside a guarded tool"):
            idem.part("charge", second)
        idem.idempotent(first, name="pay", key="order")("O7")
        with pytest.raises(idem.NameClash):
            idem.idempotent(second, name="pay", key="order")("O7")
