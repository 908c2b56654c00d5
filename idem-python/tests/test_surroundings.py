"""Closures and methods whose calls differ in something that is no argument."""

from dataclasses import dataclass

import idem_rs as idem
import pydantic
import pytest


@dataclass
class User:
    id: str


class Model(pydantic.BaseModel):
    id: str


def refund_for(customer, effects, **options):
    @idem.idempotent(**options)
    def refund(order, **details):
        effects.append((customer, details))
        return len(effects)

    return refund


@pytest.mark.parametrize("customer", ["ana", 7, ("eu", 7), {"id": 7}, User("ana"), Model(id="ana")])
def test_a_business_key_that_lacks_captured_data_is_refused(scoped, customer):
    effects = []
    refund = refund_for(customer, effects, key="order")
    for _ in range(2):
        with pytest.raises(idem.Invalid, match="`refund` uses `customer`.*`key`.*`skip`"):
            refund("O7")
    assert effects == []


@pytest.mark.parametrize(("path", "make"), [("customer", str), ("customer.id", User)])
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


def test_an_instance_that_is_data_needs_a_role(scoped):
    effects = []

    @dataclass
    class Account:
        id: str

        def pay(self, invoice):
            effects.append(self.id)
            return len(effects)

        pay_anyone = idem.idempotent(key="invoice")(pay)
        pay_own = idem.idempotent(key=("self.id", "invoice"))(pay)
        pay_by_typo = idem.idempotent(key=("self.di", "invoice"))(pay)

    for pay in (Account("ana").pay_anyone, idem.idempotent(key="invoice")(Account("ana").pay)):
        with pytest.raises(idem.Invalid, match="uses `self`, a .*Account"):
            pay("I1")
    with pytest.raises(idem.Invalid, match=r"`self\.di` has a role, and cannot be read"):
        Account("ana").pay_by_typo("I1")
    assert [Account(it).pay_own("I1") for it in ("ana", "ben", "ana")] == [1, 2, 1]
    assert effects == ["ana", "ben"]
