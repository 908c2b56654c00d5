"""What only the OpenAI Agents SDK does: output schemas, handoffs and sessions."""

import asyncio
import itertools
import json

import idem_rs as idem
import pytest
from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from idem_rs.openai_agents import IdemHooks
from pydantic import BaseModel

set_tracing_disabled(True)
CHARGE = ("charge", {"cents": 5})


class Receipt(BaseModel):
    number: int


class Shop:
    def __init__(self, ledger):
        self.ledger, self.charged, self.script, self.prompt = ledger, [], [], ""
        self.ids = map(str, itertools.count())
        self.model = ScriptedModel([ModelStep.respond(self.respond)] * 30)

        @idem.idempotent
        def charge(cents: int) -> Receipt:
            self.charged.append(cents)
            return Receipt(number=len(self.charged))

        self.charge = charge

    def respond(self, asked):
        self.prompt = json.dumps(asked.input)
        step = self.script.pop(0) if self.script else None
        if isinstance(step, Exception):
            raise step
        said = function_call(*step, call_id=next(self.ids)) if step else assistant_message("ok")
        return ModelStep(output=[said])

    def agent(self, name="shop", handoffs=(), **options):
        tools = [function_tool(self.charge, **options)]
        return Agent(name, model=self.model, tools=tools, handoffs=list(handoffs))

    def run(self, agent, *script, turn="1", **options):
        self.script = list(script)
        hooks = IdemHooks(self.ledger, conversation="chat", turn=turn)
        asyncio.run(Runner.run(agent, "pay", hooks=hooks, **options))


@pytest.fixture
def shop(ledger):
    return Shop(ledger)


def test_a_hold_reaches_the_model_despite_an_output_schema(shop):
    agent, other = shop.agent(output_type=Receipt), ("charge", {"cents": 6})
    shop.run(agent, CHARGE)
    shop.run(agent, other)
    assert shop.charged == [5]
    assert "was held" in shop.prompt
    assert "try again" not in shop.prompt
    shop.run(agent, other, other)
    assert shop.charged == [5, 6]


def test_a_nested_handoff_shows_no_stamp_and_its_repeat_runs(shop):
    agent = shop.agent(handoffs=[shop.agent("billing")])
    for _ in "first attempt", "retry":
        config = RunConfig(nest_handoff_history=True)
        shop.run(agent, CHARGE, ("transfer_to_billing", {}), CHARGE, run_config=config)
        assert shop.charged == [5, 5]
        assert "CONVERSATION HISTORY" in shop.prompt
        assert "idem1." not in shop.prompt


def test_a_request_that_is_sent_again_into_its_session_charges_once(shop):
    agent, session = shop.agent(), SQLiteSession("chat")
    shop.run(agent, CHARGE, session=session)
    for _ in range(2):
        with pytest.raises(ConnectionError):
            shop.run(agent, CHARGE, ConnectionError(), turn="2", session=session)
    shop.run(agent, CHARGE, turn="2", session=session)
    assert shop.charged == [5, 5]
    shop.run(agent, CHARGE, turn="3", session=session)
    assert shop.charged == [5, 5, 5]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_equal_calls_inside_a_tool_both_run_or_the_model_hears_that_one_did_not(shop, is_guarded):
    def pay_items() -> str:
        return str([shop.charge(cents) for cents in (5, 5, 9)])

    tool = function_tool(idem.idempotent(pay_items) if is_guarded else pay_items)
    shop.run(Agent("shop", model=shop.model, tools=[tool]), ("pay_items", {}))
    assert shop.charged == ([5, 5, 9] if is_guarded else [5, 9])
    assert ("taken for a retry" in shop.prompt) != is_guarded
    assert "nothing new happened" not in shop.prompt


@pytest.mark.parametrize("lanes", [(None, None), ("March", "April")])
def test_two_runs_of_a_sub_agent_both_charge_or_the_parent_hears_that_one_did_not(shop, lanes):
    async def bill() -> str:
        for lane in lanes:
            await Runner.run(shop.agent("billing"), "bill", hooks=IdemHooks(lane=lane))
        return "billed"

    agent = Agent("shop", model=shop.model, tools=[function_tool(bill)])
    shop.run(agent, ("bill", {}), CHARGE, None, CHARGE)
    assert shop.charged == [5] * len(set(lanes))
    assert ("taken for a retry" in shop.prompt) == (lanes[0] is None)
