"""Reading the stamps in the items of the OpenAI Agents SDK, and taking them off."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ._frames import MARK
from ._records import Json

#: A handoff can nest the transcript in one message, as numbered lines of JSON.
_NESTED = re.compile(r"^(\d+\. )(\{.*\})$", re.MULTILINE)


class Transcript:
    """Gathers the marks of a request's items. `unsent` has those of calls that it may lack."""

    def __init__(self, turn: str | None, unsent: dict[str, Json]) -> None:
        self._turn, self._unsent = turn, unsent
        self._marks: list[Any] = []
        self._by_call: dict[object, Any] = {}
        self._request: tuple[object, int] = (None, 0)

    def read(self, item: Any) -> Any:
        """Takes in the next item, and gives it as the model should get it."""
        if not isinstance(item, Mapping):
            return item
        kept, call_id, content = item.get(MARK), item.get("call_id"), item.get("content")
        changes: Json = {}
        if item.get("type") == "function_call":
            self._by_call[call_id] = kept
            kept = {"marks": kept.get("after")} if isinstance(kept, Mapping) else kept
        elif item.get("type") == "function_call_output":
            kept = self._unsent.pop(str(call_id), None) or self._by_call.get(call_id)
            if isinstance(kept, Mapping) and (notice := kept.get("notice")):
                own = "" if kept.get("refused") else item["output"]
                changes["output"] = _with_notice(own, notice)
        elif item.get("role") == "user":
            self._begin_request(content)
        elif (
            item.get("role") == "assistant" and isinstance(content, str) and f'"{MARK}"' in content
        ):
            changes["content"] = _NESTED.sub(self._read_line, content)
        if kept is not None:
            self._marks += (kept.get("marks") or []) if isinstance(kept, Mapping) else [kept]
        return without_stamps([{**item, **changes}])[0] if changes or MARK in item else item

    def _read_line(self, line: re.Match[str]) -> str:
        try:
            return line[1] + json.dumps(self.read(json.loads(line[2])), ensure_ascii=False)
        except ValueError:
            return line[0]

    def _begin_request(self, content: object) -> None:
        """A session keeps a failed attempt, and its retry adds the user's message once more."""
        earlier, start = self._request
        if content == earlier and self._marks and _member(self._marks[-1], "turn") == self._turn:
            del self._marks[start:]
        self._request = (content, len(self._marks))

    def latest_marks(self) -> list[Any]:
        """The last step's marks cover the rest, so a transcript does not grow with its own length."""
        steps = [_step(mark) for mark in self._marks]
        last = max((step or 0 for step in steps), default=0)
        start = steps.index(last) if last in steps else 0
        kept = [
            mark
            for mark, step in zip(self._marks[start:], steps[start:], strict=True)
            if step in (last, None)
        ]
        return [mark for at, mark in enumerate(kept) if mark not in kept[:at]]


def without_stamps(items: Iterable[Any]) -> list[Any]:
    """A transcript for a request that these hooks do not see, since providers refuse extra members."""
    return [
        {name: it for name, it in item.items() if name != MARK}
        if isinstance(item, Mapping)
        else item
        for item in items
    ]


def _member(mark: object, name: str) -> object:
    return mark.get(name) if isinstance(mark, Mapping) else None


def _step(mark: object) -> int | None:
    return step if isinstance(step := _member(mark, "step"), int) else None


def _with_notice(output: str | list[Any], notice: str) -> str | list[Any]:
    if isinstance(output, str):
        return f"{output}\n\n{notice}" if output else notice
    return [*output, {"type": "input_text", "text": notice}]
