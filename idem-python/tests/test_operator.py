"""Settling calls from outside, the fault helpers, and the other two stores."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import uuid
from decimal import Decimal

import idem_rs as idem
import pytest
from idem_rs import testing

COMMAND = [sys.executable, "-m", "idem_rs"]
WHO = {"by": "on-call", "reason": "checked with the bank"}


@pytest.fixture
def lost(scoped):
    """A tool whose reply was lost, and the provider keys that it has sent."""
    sent = []

    @idem.idempotent(key="order")
    def pay(order) -> Decimal:
        sent.append(idem.current().provider_key)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        pay("O7")
    return pay, sent


def test_a_webhook_settles_a_doubt(scoped, lost):
    pay, sent = lost
    assert asyncio.run(scoped.aconfirm(sent[0], idem.Happened("4.50"))).state == "done"
    assert (pay("O7"), len(sent)) == (Decimal("4.50"), 1)
    with pytest.raises(idem.Invalid, match="has sent the provider key"):
        scoped.confirm(str(uuid.uuid4()), "done")


def test_reconciling_settles_a_doubt_and_runs_no_tool(scoped, lost):
    pay, sent = lost
    assert scoped.reconcile({}).unverifiable == 1
    found = scoped.reconcile({"pay": lambda run: idem.Happened(sent.index(run.provider_key))})
    assert (found.settled, pay("O7"), len(sent)) == (1, 0, 1)


def test_an_operator_resolves_only_the_run_that_they_read(scoped, lost):
    pay, sent = lost
    (seen,) = scoped.records(state="unknown", text="o7").records
    scoped.resolve(seen, "not_applied", **WHO)
    with pytest.raises(TimeoutError):
        pay("O7")
    with pytest.raises(idem.Unresolvable, match="run again"):
        scoped.resolve(seen, "not_applied", **WHO)
    assert len(set(sent)) == 2
    assert [it.by for it in scoped.history(seen.key) if it.event == "resolved"] == ["on-call"]
    assert [(it.tool, it.ran, it.unknown) for it in scoped.stats()] == [("pay", 2, 1)]


def test_an_approval_is_for_the_arguments_that_were_read(scoped):
    effects = []

    @idem.idempotent(key="order", ignore="reason", approval=lambda order, cents, reason: cents > 9)
    def refund(order, cents, reason):
        effects.append((cents, reason))

    def asks(*arguments):
        with pytest.raises(idem.AwaitingApproval) as waiting:
            refund("O7", *arguments)
        return waiting.value.record

    stale, latest = asks(10, "broken"), asks(99, "broken")
    with pytest.raises(idem.Unresolvable, match="other arguments"):
        scoped.approve(stale, **WHO)
    scoped.approve(latest, **WHO)
    refund("O7", 99, "it broke")
    assert effects == [(99, "broken")]


def test_exploring_passes_a_right_declaration_and_tells_the_story_of_a_wrong_one():
    def scenario(is_key_honoured):
        def run(world):
            refunds = {}

            @idem.idempotent(
                key="order", skip=("refunds", "is_key_honoured"), provider_dedupes="24h"
            )
            def refund(order):
                key = idem.current().provider_key
                key = key if is_key_honoured else len(refunds)
                world.request("refund", lambda: refunds.setdefault(key, order))

            world.deliver(lambda _: refund("O7"))
            assert len(refunds) == 1

        return run

    assert ["die-after refund#1"] in testing.explore(scenario(True))
    with pytest.raises(AssertionError, match=r'only=\["lose-reply refund#1"\]'):
        testing.explore(scenario(False))


def test_an_async_tool_with_no_recovery_happens_once_at_most():
    async def scenario(world):
        mails = []

        @idem.idempotent
        async def mail(to):
            await world.arequest("mail", lambda: mails.append(to))

        try:
            await world.adeliver(lambda it: it.step_after("c", "t", []).acall("1", mail("ann")))
            assert mails == ["ann"]
        except idem.Unknown:
            assert len(mails) <= 1

    assert len(asyncio.run(testing.aexplore(scenario))) >= 15


def runs_once_across(open_ledger):
    effects, order = [], str(uuid.uuid4())
    pay = idem.idempotent(name="pay", key="order")(lambda order: effects.append(order))
    for _ in range(2):
        with open_ledger().scope():
            pay(order)
    return effects == [order]


@pytest.mark.postgres
def test_a_postgres_ledger_replays():
    assert runs_once_across(lambda: idem.open(os.environ["IDEM_TEST_POSTGRES"]))


def test_the_command_hosts_a_ledger_until_it_is_interrupted(tmp_path):
    command = [*COMMAND, "--ledger", tmp_path / "ledger.db"]
    create = [*command, "token", "create", "--namespace", "acme", "--role", "agent"]
    token = subprocess.check_output(create, text=True).strip()
    serve = [*command, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stdout.readline().decode())[0]
            assert runs_once_across(lambda: idem.open(url, token=token))
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
