"""The adapter for the OpenAI Agents SDK.

    hooks = IdemHooks(ledger, conversation="chat-42", turn="message-7")
    result = await Runner.run(agent, items, hooks=hooks)

A tool's output has no member that sessions, run states and `to_input_list` all keep. So stamps ride on
the model's own items, and are taken off each request. A call's count only once its output is there.
"""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks, Tool
from agents.items import TResponseInputItem
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from ._frames import MARK, Asked, Frame, Wiring
from ._ledger import Ledger
from ._openai_items import Transcript, without_stamps
from ._records import Json

__all__ = ["IdemHooks", "without_stamps"]

_Context = RunContextWrapper[Any]
_Invoker = Callable[[ToolContext[Any], str], Awaitable[Any]]


@dataclass
class _Running:
    frame: Frame
    output: object = None
    #: What the tool raised, and `True` until it has ended.
    error: BaseException | bool = True


class IdemHooks(RunHooks[Any]):
    """Makes each function tool's call in its step, and gives the model idem's notices.

    For hooks of your own, subclass it and call `super()`. Give `as_tool` a new one, with no ids.
    """

    def __init__(
        self,
        ledger: Ledger | Callable[[_Context], Ledger] | None = None,
        *,
        conversation: str | Callable[[_Context], str] | None = None,
        turn: str | Callable[[_Context], str] | None = None,
        lane: str | None = None,
    ) -> None:
        self._wiring = Wiring(ledger, conversation, turn, lane)
        # A resumed run executes a copy of each call, and a server's conversation resends none.
        self._unsent: dict[str, Json] = {}

    async def on_llm_start(
        self,
        context: _Context,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        for tool in agent.tools:
            _intercept(tool)
        transcript = Transcript(self._wiring.turn(context), self._unsent)
        input_items[:] = map(transcript.read, input_items)
        vars(context)["_idem_marks"] = transcript.latest_marks()

    async def on_llm_end(
        self, context: _Context, agent: Agent[Any], response: ModelResponse
    ) -> None:
        marks = vars(context).get("_idem_marks", [])
        calls = [it for it in response.output if isinstance(it, ResponseFunctionToolCall)]
        asked = [[it.call_id, it.name, it.arguments] for it in calls]
        for item in response.output:
            if isinstance(item, ResponseFunctionToolCall):
                setattr(item, MARK, {"after": marks, "calls": asked})
            elif isinstance(item, ResponseOutputMessage) and marks:
                setattr(item, MARK, {"marks": marks})

    async def on_tool_start(self, context: _Context, agent: Agent[Any], tool: Tool) -> None:
        if not (isinstance(context, ToolContext) and isinstance(tool, FunctionTool)):
            return
        _intercept(tool)
        kept = getattr(context.tool_call, MARK, None) or {}
        own = [context.tool_call_id, context.tool_name, context.tool_arguments]
        calls = [Asked(*call) for call in kept.get("calls") or [own]]
        frame = self._wiring.frame(context, context.tool_call_id, calls, kept.get("after", []))
        vars(context)["_idem_call"] = _Running(frame)

    async def on_tool_end(
        self, context: _Context, agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        running: _Running | None = vars(context).pop("_idem_call", None)
        if running is None or not isinstance(context, ToolContext):
            return
        # After a timeout or a guardrail, the model reads something other than the tool's result.
        is_own = result is running.output
        told = running.frame.end(running.error or not is_own)
        notice = None if is_own and told.refused else told.notice
        ended = {"marks": [told.mark], "notice": notice, "refused": told.refused}
        self._unsent[context.tool_call_id] = ended
        if context.tool_call is not None:
            setattr(context.tool_call, MARK, getattr(context.tool_call, MARK, {}) | ended)


def _intercept(tool: Tool) -> None:
    """Hooks run in tasks of their own, so the tool's task has to enter its step itself.

    The wrapper does nothing in a run that lacks these hooks.
    """
    if not isinstance(tool, FunctionTool):
        return
    # Inside the SDK's handler of errors, which would hide them and whose identity it checks.
    is_handled = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
    owner, name = (
        (tool.on_invoke_tool, "_invoke_tool_impl") if is_handled else (tool, "on_invoke_tool")
    )
    invoke: _Invoker = getattr(owner, name)
    if getattr(invoke, "_idem", False):
        return
    has_schema = getattr(tool, "output_json_schema", None) is not None

    async def in_step(context: ToolContext[Any], arguments: str) -> Any:
        running: _Running | None = vars(context).get("_idem_call")
        if running is None:
            return await invoke(context, arguments)
        try:
            with running.frame.running():
                running.output = await invoke(context, arguments)
            running.error = False
        except Exception as error:
            running.error = error
            # Only the SDK's own words for an error need not fit an output schema.
            if not (told := running.frame.end(error)).refused or has_schema:
                raise
            running.output = told.notice
        return running.output

    if is_handled:
        functools.update_wrapper(in_step, invoke)
    vars(in_step)["_idem"] = True
    setattr(owner, name, in_step)
