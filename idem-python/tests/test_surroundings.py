"""Closures and methods whose calls differ in something that is no argument."""

import asyncio
import functools
import logging
import runpy
import threading
from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import idem_rs as idem
import pydantic
import pytest


@dataclass
class User:
    id: str
    client: object = object()


class Model(pydantic.BaseModel):
    id: str


class Private(pydantic.BaseModel):
    _id: str = "ana"


class Plain:
    def __init__(self, id):
        self.id = id

    def pay(self):
        pass


class Slotted:
    __slots__ = ("__id", "unset")

    def __init__(self, id):
        self.__id = id


class Lazy:
    def __getattribute__(self, name):
        raise RuntimeError("outside a request")


CUSTOMERS = [
    *("ana", 7, ("eu", 7), {"id": 7}, User("ana"), Model(id="ana"), Private()),
    *(Plain("ana"), Plain(Plain("ana")), Plain("ana").pay, Slotted(7), SimpleNamespace(id=7)),
    functools.partial(print, "ana"),
    *(Plain(Lazy()), Plain(["ana"]), Plain(lambda: "ana"), ContextVar("customer")),
    *(["ana"], {"ana"}, [], deque(["ana"]), True, type("Shop", (), {"id": "ana"}), {"id": 7}.get),
    *(functools.wraps(Plain("ana").pay)(lambda: None), functools.singledispatch(print).dispatch),
]


def refund_for(customer, effects, **options):
    @idem.idempotent(**options)
    def refund(order, **details):
        effects.append((customer, details))
        return len(effects)

    return refund


@pytest.mark.parametrize("customer", CUSTOMERS)
def test_a_business_key_that_lacks_captured_data_is_refused(scoped, customer):
    effects = []
    refund = refund_for(customer, effects, key="order")
    for _ in range(2):
        with pytest.raises(idem.Invalid, match='`refund` uses `customer`.*`key`.*skip="customer"'):
            refund("O7")
    assert effects == []


def test_so_is_a_once_key(ledger):
    with ledger.turn("chat", "1").step(), pytest.raises(idem.Invalid, match="as an argument"):
        refund_for("ana", [], once="conversation")("O7")


def test_what_cannot_say_whose_call_it_is_needs_no_role(scoped):
    tools = [
        logging.getLogger("shop"),
        threading.Event(),
        threading.Lock(),
        asyncio.Queue(),
        scoped,
    ]
    for order, it in enumerate(
        [*tools, KeyError, deque, functools, functools.wraps, print, [].append]
    ):
        assert refund_for(it, [], key="order")(order) == 1


@pytest.mark.parametrize(
    ("path", "make"),
    [("customer", str), *[("customer.id", it) for it in (User, Plain, lambda id: {"id": id})]],
)
def test_what_is_captured_can_be_in_the_key(scoped, path, make):
    effects = []
    tools = [refund_for(make(it), effects, key=(path, "order")) for it in ("ana", "ben", "ana")]
    assert [refund("O7") for refund in tools] == [1, 2, 1]


def test_what_is_captured_can_be_skipped(scoped):
    effects = []
    tools = [refund_for(it, effects, key="order", skip="customer") for it in ("trace-1", "trace-2")]
    assert [refund("O7") for refund in tools] == [1, 1]


def test_a_captured_secret_is_not_stored(scoped):
    refund_for("4242424242424242", [], key="order", secret="customer")("O7")
    assert scoped.latest("refund", "O7").arguments == {"customer": "[secret]", "order": "O7"}


def test_clients_counters_and_step_keys_need_no_role(scoped):
    runs, client = 0, object()

    @idem.idempotent(key="order")
    def ship(order):
        nonlocal runs
        runs += client is not None
        return runs

    assert [ship("O7"), ship("O7")] == [1, 1]
    with scoped.turn("chat", "1").step():
        assert refund_for("ana", [])("O7") == 1


@pytest.mark.parametrize("base", [User, Plain])
def test_an_instance_that_holds_data_needs_a_role(scoped, base):
    effects = []

    class Account(base):
        def pay(self, invoice):
            effects.append(self.id)
            return len(effects)

        pay_anyone = idem.idempotent(key="invoice")(pay)
        pay_own = idem.idempotent(key=("self.id", "invoice"))(pay)
        pay_by_typo = idem.idempotent(key=("self.di", "invoice"))(pay)

    for pay in (Account("ana").pay_anyone, idem.idempotent(key="invoice")(Account("ana").pay)):
        with pytest.raises(idem.Invalid, match=r"uses `self` \(.*Account"):
            pay("I1")
    with pytest.raises(idem.Invalid, match=r"`self\.di` has a role, and there is no `di`"):
        Account("ana").pay_by_typo("I1")
    assert [Account(it).pay_own("I1") for it in ("ana", "ben", "ana")] == [1, 2, 1]
    assert effects == ["ana", "ben"]


def test_every_call_is_checked_and_so_are_helpers(scoped):
    customer = None

    def send(order):
        return f"{order} for {customer}"

    refund = idem.idempotent(name="refund", key="order")(lambda order: send(order))
    assert refund("O1") == "O1 for None"
    customer = "ana"
    with pytest.raises(idem.Invalid, match="uses `customer`"):
        refund("O2")


def test_so_is_a_helper_that_is_decorated_or_has_a_variable_of_the_same_name(scoped):
    def sender(order):
        def send():
            return order

        return send

    inner, send = refund_for("ana", [], key=("customer", "order")), sender("ana's")
    with pytest.raises(idem.Invalid, match="uses `customer`"):
        idem.idempotent(name="outer", key="order")(lambda order: inner(order))("O7")
    with pytest.raises(idem.Invalid, match="uses `order_in_send`"):
        idem.idempotent(name="mail", key="order")(lambda order: send())("O7")


def test_a_helpers_defaults_are_checked_and_can_be_in_the_key(scoped):
    def refund_by(send, **options):
        return idem.idempotent(name="refund", **options)(lambda order: send())

    senders = [lambda to=it: to for it in ("ana", "ben")] + [lambda *, to="cy": to]
    for send in senders:
        with pytest.raises(idem.Invalid, match="uses `to`"):
            refund_by(send, key="order")("O7")
    assert [refund_by(it, key=("to", "order"))("O7") for it in senders] == ["ana", "ben", "cy"]


def test_so_is_what_a_decorator_of_another_file_holds(scoped, tmp_path):
    (tmp_path / "auth.py").write_text(
        "import functools\n"
        "def on_behalf_of(customer):\n"
        "    return lambda tool: functools.wraps(tool)(lambda order: f'{tool(order)} {customer}')\n"
    )
    on_behalf_of = runpy.run_path(str(tmp_path / "auth.py"))["on_behalf_of"]
    tools = [on_behalf_of(it)(lambda order: "paid") for it in ("ana", "ben")]
    with pytest.raises(idem.Invalid, match="uses `customer`"):
        idem.idempotent(name="pay", key="order")(tools[0])("O7")
    guard = idem.idempotent(name="pay", key=("customer", "order"))
    assert [guard(it)("O7") for it in tools] == ["paid ana", "paid ben"]


def test_only_a_list_or_a_set_is_taken_for_a_collection(scoped):
    def adder_to(cart):
        return idem.idempotent(name="add", key="item")(
            lambda item: any(cart.add(it) for it in item)
        )

    assert adder_to(set())("mug") is False
    with pytest.raises(idem.Invalid, match="uses `cart`"):
        adder_to(SimpleNamespace(add=print))("cup")


def test_a_class_for_each_customer_needs_a_role(scoped):
    class Shop:
        def pay(cls, invoice):
            return cls.tenant

        pay_anyone = classmethod(idem.idempotent(key="invoice")(pay))
        pay_own = classmethod(idem.idempotent(key=("cls.tenant", "invoice"))(pay))

    shops = [type("Shop", (Shop,), {"tenant": it}) for it in ("ana", "ben")]
    with pytest.raises(idem.Invalid, match="uses `cls`"):
        shops[0].pay_anyone("I1")
    assert [shop.pay_own("I1") for shop in shops] == ["ana", "ben"]


@pytest.mark.parametrize(
    ("customer", "path"),
    [
        ("ana", "customer"),
        (SimpleNamespace(name="billing", owner="ana"), "customer.<its name>"),
        (Plain("ana").pay, "customer.__self__.<its name>"),
    ],
)
def test_a_refusal_guesses_at_no_attribute(scoped, customer, path):
    with pytest.raises(idem.Invalid, match=f"`{path}`,? to `key`"):
        refund_for(customer, [], key="order")("O7")


@pytest.mark.parametrize("customer", ["ana", 7])
def test_a_customer_that_the_tool_assigns_is_no_counter(scoped, customer):
    @idem.idempotent(key="order")
    def refund(order):
        nonlocal customer
        customer = customer or "guest"

    with pytest.raises(idem.Invalid, match="uses `customer`"):
        refund("O7")


def test_a_list_that_the_tool_also_reads_needs_a_role(scoped):
    recipients = ["ana"]

    @idem.idempotent(key="order")
    def mail(order):
        recipients.append("audit")
        return recipients[0]

    with pytest.raises(idem.Invalid, match="uses `recipients`"):
        mail("O7")


def test_a_call_of_super_needs_none(scoped):
    class Account(Plain):
        @idem.idempotent(key=("self.id", "invoice"))
        def pay(self, invoice):
            return super().pay() or self.id

    assert [Account(it).pay("I1") for it in ("ana", "ben")] == ["ana", "ben"]


def test_a_keyword_cannot_stand_in_for_what_is_captured(scoped):
    effects = []
    with pytest.raises(idem.Invalid, match="`customer` is captured"):
        refund_for("ana", effects, key=("customer", "order"))("O7", customer="ben")
    assert effects == []


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        ({"key": ("customer", "order"), "skip": "customer.id"}, "all of `customer` has one"),
        ({"key": "order", "ignore": "customer"}, "cannot be ignored"),
        ({"key": "order", "secret": "customer.id"}, "uses `customer`"),
    ],
)
def test_a_role_that_would_not_do_what_it_says_is_refused(scoped, roles, cause):
    with pytest.raises(idem.Invalid, match=cause):
        refund_for(Model(id="ana"), [], **roles)("O7")


def test_an_undoing_finds_a_key_that_is_renamed_to_match(scoped):
    user, customer = User("ana"), "ana"
    names = {"key": ("user.id", "seat"), "rename": {"user.id": "customer"}}
    book = idem.idempotent(name="book", **names)(lambda seat: user.id)
    cancel = idem.idempotent(name="cancel", key=("customer", "seat"), undoes="book")
    assert (book("4A"), cancel(lambda seat: customer)("4A")) == ("ana", "ana")
    with pytest.raises(idem.Undone):
        book("4A")


@pytest.mark.parametrize("word", ["tools_for", "step_after"])
def test_the_manuals_example_runs(script, word):
    page = (Path(__file__).parents[2] / "docs/python-and-typescript.md").read_text()
    (example,) = [it.removeprefix("python") for it in page.split("```")[1::2] if word in it]
    assert script(f"{example}effect('passed')") == ["passed"]
