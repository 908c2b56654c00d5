"""The adapter for the OpenAI Agents SDK.

    hooks = IdemHooks(ledger, conversation="chat-42", turn="message-7")
    result = await Runner.run(agent, items, hooks=hooks)

A tool's output has no member that sessions, run states and `to_input_list` all keep. So stamps ride on
the model's own items, and are taken off each request. A call's count only once its output is there.
"""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks, Tool
from agents.items import TResponseInputItem
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from ._frames import MARK, Asked, Frame, Wiring
from ._ledger import Ledger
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
        items: list[Any] = input_items
        marks, by_call = list[Any](), dict[object, Any]()
        for at, item in enumerate(items):
            if not isinstance(item, Mapping):
                continue
            kept, call_id = item.get(MARK), item.get("call_id")
            if item.get("type") == "function_call":
                by_call[call_id] = kept
                kept = {"marks": kept.get("after")} if isinstance(kept, Mapping) else kept
            elif item.get("type") == "function_call_output":
                kept = self._unsent.pop(str(call_id), None) or by_call.get(call_id)
                if isinstance(kept, Mapping) and kept.get("notice"):
                    item = {**item, "output": _with_notice(item["output"], kept["notice"])}
            if kept is not None:
                marks += (kept.get("marks") or []) if isinstance(kept, Mapping) else [kept]
            if kept is not None or MARK in item:
                (items[at],) = without_stamps([item])
        vars(context)["_idem_marks"] = _latest(marks)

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
        ended = self._unsent[context.tool_call_id] = {"marks": [told.mark], "notice": notice}
        if context.tool_call is not None:
            setattr(context.tool_call, MARK, getattr(context.tool_call, MARK, {}) | ended)


def without_stamps(items: Iterable[Any]) -> list[Any]:
    """A transcript for a request that these hooks do not see, since providers refuse extra members."""
    return [
        {name: it for name, it in item.items() if name != MARK}
        if isinstance(item, Mapping)
        else item
        for item in items
    ]


def _latest(marks: list[Any]) -> list[Any]:
    """The last step's marks cover the rest, so a transcript does not grow with its own length."""

    def step_of(mark: Any) -> int | None:
        return (
            step
            if isinstance(mark, Mapping) and isinstance(step := mark.get("step"), int)
            else None
        )

    last = max((step_of(mark) or 0 for mark in marks), default=0)
    start = next((at for at, mark in enumerate(marks) if step_of(mark) == last), 0)
    kept = [mark for mark in marks[start:] if step_of(mark) in (last, None)]
    return [mark for at, mark in enumerate(kept) if mark not in kept[:at]]


def _with_notice(output: str | list[Any], notice: str) -> str | list[Any]:
    if isinstance(output, str):
        return f"{output}\n\n{notice}"
    return [*output, {"type": "input_text", "text": notice}]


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
            if not (told := running.frame.end(error)).refused:
                raise
            running.output = told.notice
        return running.output

    if is_handled:
        functools.update_wrapper(in_step, invoke)
    vars(in_step)["_idem"] = True
    setattr(owner, name, in_step)
