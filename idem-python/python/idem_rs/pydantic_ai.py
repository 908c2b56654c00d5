"""The adapter for Pydantic AI.

await agent.run(prompt, capabilities=[Idem(ledger, conversation="chat-42", turn="message-7")])
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart

from ._frames import MARK, Asked, Frame, Told, Wiring
from ._ledger import Ledger

__all__ = ["Idem"]


class Idem(AbstractCapability[Any]):
    """Makes each tool call in its step, and gives the model idem's notices.

    Give both ids: those that Pydantic AI makes up would be different on a retry.
    """

    def __init__(
        self,
        ledger: Ledger | Callable[[RunContext[Any]], Ledger] | None = None,
        *,
        conversation: str | Callable[[RunContext[Any]], str] | None = None,
        turn: str | Callable[[RunContext[Any]], str] | None = None,
        lane: str | None = None,
    ) -> None:
        super().__init__()
        self._wiring = Wiring(ledger, conversation, turn, lane)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # It has to see a result as the model will, after other capabilities' timeouts.
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Callable[[Any], Any],
    ) -> Any:
        frame = self._frame(ctx, call)
        try:
            with frame.running():
                result = await handler(args)
        except (ToolRetryError, ToolFailedError) as error:
            part = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
            if isinstance(part, ToolReturnPart):
                told = frame.end(error)
                part.metadata = _with_mark(part.metadata, told)
                if told.notice:
                    part.content = (
                        f"{part.model_response_str(wrap_if_error=False)}\n\n{told.notice}"
                    )
            raise
        except Exception as error:
            if not (told := frame.end(error)).refused:
                raise
            metadata = _with_mark(None, told)
            part = ToolReturnPart(
                call.tool_name, told.notice, call.tool_call_id, metadata=metadata, outcome="failed"
            )
            raise ToolFailedError(part) from error
        told = frame.end(False)
        returned = result if isinstance(result, ToolReturn) else ToolReturn(result)
        value = returned.return_value
        if told.notice:
            value = {"result": value, "notice": told.notice}
        metadata = _with_mark(returned.metadata, told)
        return dataclasses.replace(returned, return_value=value, metadata=metadata)

    def _frame(self, ctx: RunContext[Any], call: ToolCallPart) -> Frame:
        messages, calls = list(ctx.messages), [call]
        for at, message in reversed(list(enumerate(messages))):
            made = message.tool_calls if isinstance(message, ModelResponse) else []
            if any(it.tool_call_id == call.tool_call_id for it in made):
                messages, calls = messages[:at], made
                break
        results = [it for sent in messages for it in sent.parts if isinstance(it, ToolReturnPart)]
        marks = [it.metadata.get(MARK) for it in results if isinstance(it.metadata, Mapping)]
        asked = [Asked(it.tool_call_id, it.tool_name, it.args) for it in calls]
        return self._wiring.frame(ctx, call.tool_call_id, asked, marks)


def _with_mark(metadata: object, told: Told) -> dict[str, Any]:
    if metadata is None or isinstance(metadata, Mapping):
        return {**(metadata or {}), MARK: told.mark}
    return {"value": metadata, MARK: told.mark}
