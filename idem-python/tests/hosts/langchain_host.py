"""LangChain's agent with async tools, or a graph with a `ToolNode` and plain ones."""

import asyncio
import contextvars
import sys
from concurrent.futures import ThreadPoolExecutor

import idem_rs as idem
from idem_rs.langchain import IdemMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from shop import TIMEOUT, Declined, classify, pay, post, request, serve

CONFIG = {"configurable": {"thread_id": "chat"}}


class Model(BaseChatModel):
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        calls = post("model", convert_to_openai_messages(messages))
        calls = [{"id": it["id"], "name": it["name"], "args": it["arguments"]} for it in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("ok", tool_calls=calls))])


@idem.idempotent(classify=classify)
def charge(cents: int, memo: str) -> str:
    """Charges the card."""
    return pay(cents, memo)


@tool
@idem.idempotent
def big_charge(cents: int, memo: str) -> str:
    """Charges it once a person agrees."""
    interrupt("may I?")
    return pay(cents, memo)


@tool
def clumsy_charge(cents: int, memo: str) -> str:
    """Charges it, and then fails."""
    raise Declined(f"could not print {len(charge(cents, memo))} characters")


@tool("slow_charge")
@idem.idempotent(name="slow_charge")
async def cancellable_charge(cents: int, memo: str) -> str:
    """Charges it."""
    return await asyncio.to_thread(pay, cents, memo)


@tool("slow_charge")
def abandonable_charge(cents: int, memo: str) -> str:
    """Charges it."""
    thread = ThreadPoolExecutor()
    return thread.submit(contextvars.copy_context().run, charge, cents, memo).result(TIMEOUT)


@tool
def delegate(input: str) -> str:
    """Asks the billing agent."""
    billing = create_agent(Model(), [tool(charge)], middleware=[IdemMiddleware()])
    return billing.invoke({"messages": [HumanMessage(input)]})["messages"][-1].content


class ErrorsAsMessages(AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        is_slow = request.tool_call["name"] == "slow_charge"
        try:
            return await asyncio.wait_for(handler(request), TIMEOUT if is_slow else None)
        except (asyncio.TimeoutError, Declined) as error:
            return ToolMessage(repr(error), tool_call_id=request.tool_call["id"], status="error")


TOOLS = [tool(charge), big_charge, clumsy_charge, delegate]


def summary_of(state):
    kept = [HumanMessage("a summary", id="summary"), *state.values["messages"][-2:]]
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *kept]}


def input_for(state):
    if request.action == "say":
        return {"messages": [HumanMessage("pay", id=request.turn)]}
    if request.action == "approve":
        return Command(resume={it.id: True for it in state.interrupts})
    return summary_of(state) if request.action == "summarise" else None


async def as_agent(ledger):
    async with AsyncSqliteSaver.from_conn_string(str(request.store / "threads.db")) as saver:
        middleware = [IdemMiddleware(ledger), ErrorsAsMessages()]
        tools = [*TOOLS, cancellable_charge]
        agent = create_agent(Model(), tools, middleware=middleware, checkpointer=saver)
        given = input_for(await agent.aget_state(CONFIG))
        ended = await agent.ainvoke(given, CONFIG, durability="sync")
    return "paused" if "__interrupt__" in ended else "done"


def as_graph(ledger):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [Model().invoke(state["messages"])]})
    tools = [*TOOLS, abandonable_charge]
    graph.add_node("tools", IdemMiddleware(ledger).tool_node(tools, handle_tool_errors=True))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    with SqliteSaver.from_conn_string(str(request.store / "threads.db")) as saver:
        agent = graph.compile(checkpointer=saver)
        state = agent.get_state(CONFIG)
        ended = agent.invoke(input_for(state), CONFIG, durability="sync")
        # One node has all of a response's calls, and stops at each one's interrupt in turn.
        while request.action == "approve" and ended["messages"] == state.values["messages"]:
            ended = agent.invoke(input_for(agent.get_state(CONFIG)), CONFIG, durability="sync")
    return "paused" if "__interrupt__" in ended else "done"


serve(as_agent if sys.argv[1] == "agent" else as_graph)
