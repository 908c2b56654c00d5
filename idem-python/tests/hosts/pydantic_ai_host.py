"""A Pydantic AI agent that saves its messages before each request to its model."""

import idem_rs as idem
from idem_rs.pydantic_ai import Idem
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext, Tool
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tools import DeferredToolResults
from shop import TIMEOUT, Declined, classify, pay, post, request, serve


def save(messages):
    (request.store / "messages.json").write_bytes(ModelMessagesTypeAdapter.dump_json(messages))


def respond(messages, _):
    parts = [part for message in messages for part in message.parts]
    read = [it.model_response_str() for it in parts if isinstance(it, ToolReturnPart)]
    calls = [ToolCallPart(it["name"], it["arguments"], it["id"]) for it in post("model", read)]
    return ModelResponse(calls or [TextPart("ok")])


def save_and_respond(messages, info):
    save(messages)
    return respond(messages, info)


@idem.idempotent(classify=classify)
def charge(cents: int, memo: str) -> str:
    try:
        return pay(cents, memo)
    except Declined as error:
        raise ModelRetry("declined") from error


@idem.idempotent(skip="ctx")
def big_charge(ctx: RunContext, cents: int, memo: str) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return pay(cents, memo)


def clumsy_charge(cents: int, memo: str) -> str:
    raise ModelRetry(f"could not print {len(charge(cents, memo))} characters")


async def delegate(input: str) -> str:
    billing = Agent(FunctionModel(respond), tools=[charge], capabilities=[Idem()])
    return (await billing.run(input)).output


slow_charge = Tool(charge, name="slow_charge", timeout=TIMEOUT)
agent = Agent(
    FunctionModel(save_and_respond),
    tools=[charge, big_charge, clumsy_charge, slow_charge, delegate],
    output_type=[str, DeferredToolRequests],
    retries=5,
)


async def handle(ledger):
    saved = request.store / "messages.json"
    history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else []
    if request.action == "summarise":
        history = [ModelRequest([UserPromptPart("a summary")]), *history[-2:]]
    approvals = None
    if request.action == "approve":
        asked = {it.tool_call_id: True for it in history[-1].tool_calls}
        approvals = DeferredToolResults(approvals=asked)
    ended = await agent.run(
        "pay" if request.action == "say" else None,
        message_history=history,
        deferred_tool_results=approvals,
        capabilities=[Idem(ledger, conversation="chat", turn=request.turn)],
    )
    save(ended.all_messages())
    return "paused" if isinstance(ended.output, DeferredToolRequests) else "done"


serve(handle)
