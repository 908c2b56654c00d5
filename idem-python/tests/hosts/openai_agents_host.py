"""An agent of the OpenAI Agents SDK, with a session, and a stored run state while it is paused."""

import asyncio
import sys

import idem_rs as idem
from agents import Agent, Runner, RunState, SQLiteSession, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from idem_rs.openai_agents import IdemHooks
from shop import TIMEOUT, classify, pay, post, request, serve

set_tracing_disabled(True)


def respond(asked):
    calls = post("model", asked.input)
    calls = [function_call(it["name"], it["arguments"], call_id=it["id"]) for it in calls]
    return ModelStep(output=calls or [assistant_message("ok")])


@idem.idempotent(classify=classify)
async def charge(cents: int, memo: str) -> str:
    return await asyncio.to_thread(pay, cents, memo)


@function_tool(failure_error_function=lambda _, error: str(error))
async def clumsy_charge(cents: int, memo: str) -> str:
    raise ValueError(f"could not print {len(await charge(cents, memo))} characters")


async def handle(ledger):
    model = ScriptedModel([ModelStep.respond(respond)] * 20)
    billing = Agent("billing", model=model, tools=[function_tool(charge)])
    tools = [
        function_tool(charge),
        function_tool(charge, name_override="big_charge", needs_approval=True),
        function_tool(charge, name_override="slow_charge", timeout=TIMEOUT),
        clumsy_charge,
        billing.as_tool("delegate", "Asks the billing agent.", hooks=IdemHooks()),
    ]
    agent = Agent("shop", model=model, tools=tools)
    session, paused = SQLiteSession("chat", request.store / "session.db"), request.store / "state"
    given = "pay" if request.action == "say" else []
    if request.action == "summarise":
        given = [{"role": "user", "content": "a summary"}, *(await session.get_items())[-2:]]
        await session.clear_session()
    if request.action == "approve":
        given = await RunState.from_string(agent, paused.read_text())
        for interruption in given.get_interruptions():
            given.approve(interruption)

    hooks = IdemHooks(ledger, conversation="chat", turn=request.turn)
    if sys.argv[1] == "streamed":
        ended = Runner.run_streamed(agent, given, session=session, hooks=hooks)
        async for _ in ended.stream_events():
            pass
    else:
        ended = await Runner.run(agent, given, session=session, hooks=hooks)
    if ended.interruptions:
        paused.write_text(ended.to_state().to_string())
    return "paused" if ended.interruptions else "done"


serve(handle)
