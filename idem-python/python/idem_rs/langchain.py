"""The adapter for LangChain and LangGraph.

agent = create_agent(model, tools, middleware=[IdemMiddleware(ledger)])
graph.add_node("tools", IdemMiddleware(ledger).tool_node(tools))
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode, ToolRuntime
from langgraph.types import Command

from ._frames import MARK, Asked, Frame, Wiring
from ._ledger import Ledger

__all__ = ["IdemMiddleware"]

_Result = ToolMessage | Command[Any]
_Runtime = ToolRuntime[Any, Any]


class IdemMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes each tool call in its step, and gives the model idem's notices. List it first.

    The conversation is the `thread_id`, and the turn is the id of the user's message, unless given.
    """

    def __init__(
        self,
        ledger: Ledger | Callable[[_Runtime], Ledger] | None = None,
        *,
        conversation: str | Callable[[_Runtime], str] | None = None,
        turn: str | Callable[[_Runtime], str] | None = None,
        lane: str | None = None,
        messages_key: str = "messages",
    ) -> None:
        self._wiring, self._messages_key = Wiring(ledger, conversation, turn, lane), messages_key

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A `ToolNode` that does the same, for a graph of your own."""
        return ToolNode(
            tools,
            messages_key=self._messages_key,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **options,
        )

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        frame = self._frame(request)
        try:
            with frame.running():
                result = handler(request)
        except Exception as error:
            return _refusal(frame, request, error)
        return _marked(frame, request, result)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        frame = self._frame(request)
        try:
            with frame.running():
                result = await handler(request)
        except Exception as error:
            return _refusal(frame, request, error)
        return _marked(frame, request, result)

    def _frame(self, request: ToolCallRequest) -> Frame:
        call, state = request.tool_call, request.state
        if isinstance(state, Mapping):
            state = state.get(self._messages_key, [])
        messages = convert_to_messages(getattr(state, self._messages_key, state))
        calls: list[Asked] = []
        while messages and call["id"] not in [it.id for it in calls]:
            if isinstance(response := messages.pop(), AIMessage):
                calls = [
                    Asked(it["id"] or "", it["name"], it["args"]) for it in response.tool_calls
                ]
        marks = [it.response_metadata.get(MARK) for it in messages if isinstance(it, ToolMessage)]
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        found = (thread, _turn_of(messages))
        return self._wiring.frame(request.runtime, call["id"] or "", calls, marks, found)


def _turn_of(messages: Sequence[BaseMessage]) -> object:
    """A summary can take the place of the user's message, so each result keeps its turn as well."""
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            return message.id
        if isinstance(message, ToolMessage):
            mark = message.response_metadata.get(MARK)
            if isinstance(mark, Mapping) and "turn" in mark:
                return mark["turn"]
    return None


def _refusal(frame: Frame, request: ToolCallRequest, error: Exception) -> ToolMessage:
    if isinstance(error, GraphBubbleUp) or not (told := frame.end(error)).refused:
        raise error
    return ToolMessage(
        told.notice or "",
        name=request.tool_call["name"],
        tool_call_id=request.tool_call["id"],
        status="error",
        response_metadata={MARK: told.mark},
    )


def _marked(frame: Frame, request: ToolCallRequest, result: _Result) -> _Result:
    for message in _messages_in(result):
        if message.tool_call_id == request.tool_call["id"]:
            told = frame.end(message.status == "error")
            message.response_metadata = {**message.response_metadata, MARK: told.mark}
            if told.notice and told.refused:
                message.content = told.notice
            elif told.notice and isinstance(message.content, str):
                message.content += f"\n\n{told.notice}"
            elif told.notice:
                message.content = [*message.content, {"type": "text", "text": told.notice}]
    return result


def _messages_in(result: object) -> list[ToolMessage]:
    match result:
        case ToolMessage():
            return [result]
        case Command():
            return _messages_in(result.update)
        case Mapping():
            return _messages_in(list(result.values()))
        case list() | tuple():
            return [message for item in result for message in _messages_in(item)]
    return []
