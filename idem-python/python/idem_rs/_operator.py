"""Looking into a ledger, and settling its calls from outside.

A plain method blocks without the GIL. Those that a request handler needs have an async form.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any

from . import _native as native
from ._arguments import argument_json
from ._context import ambient
from ._drive import Asked, Job, adrive, asks_nothing, drive, value_of
from ._effect import Effect, cannot_tell
from ._options import Resolution, Span, finding, with_spans
from ._records import (
    Entry,
    Json,
    Page,
    Recap,
    Reconciled,
    Record,
    Removed,
    State,
    ToolStats,
    read,
    read_recap,
    read_records,
)
from ._run import Run

#: By tool. A part is named `tool/label`.
Verifiers = Mapping[str, Callable[[Run], Any]]


class Operations(ABC):
    @property
    @abstractmethod
    def _native(self) -> native.Ledger: ...

    def _start(self, request: str, members: Json) -> native.Task:
        return self._native.operate(with_spans({request: members}))

    def _ask(self, request: str, /, **members: object) -> Any:
        return value_of(drive(self._start(request, members), asks_nothing))

    async def _aask(self, request: str, /, **members: object) -> Any:
        return value_of(await adrive(self._start(request, members), asks_nothing))

    def flush(self) -> None:
        """Waits for the writes that no caller waits for. A normal exit does this too."""
        self._ask("flush")

    async def aflush(self) -> None:
        await self._aask("flush")

    def confirm(self, provider_key: str, resolution: Resolution) -> Record:
        """Settles the call that sent `provider_key`, on its provider's word. It can be repeated."""
        word = finding(resolution)
        return read(Record, self._ask("confirm", provider_key=provider_key, word=word))

    async def aconfirm(self, provider_key: str, resolution: Resolution) -> Record:
        word = finding(resolution)
        return read(Record, await self._aask("confirm", provider_key=provider_key, word=word))

    def reconcile(self, verifiers: Verifiers) -> Reconciled:
        """Asks about the calls in doubt, and records what is found. It never runs a tool."""
        task = self._start("reconcile", {"tools": list(verifiers)})
        return Reconciled(**value_of(drive(task, _verifying(task, verifiers))))

    async def areconcile(self, verifiers: Verifiers) -> Reconciled:
        task = self._start("reconcile", {"tools": list(verifiers)})
        return Reconciled(**value_of(await adrive(task, _verifying(task, verifiers))))

    def recap(self, conversation: str, turn: str) -> Recap:
        """What a turn's writes came to, for a model that is retried or has lost its history."""
        return read_recap(self._ask("recap", conversation=conversation, turn=turn))

    async def arecap(self, conversation: str, turn: str) -> Recap:
        return read_recap(await self._aask("recap", conversation=conversation, turn=turn))

    def records(
        self,
        *,
        state: State | Collection[State] = (),
        tool: str | None = None,
        conversation: str | None = None,
        turn: str | None = None,
        key: str | None = None,
        text: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Page:
        """A page of records. `key` is the start of a key or a provider key, and `text` is in the arguments."""
        page = self._ask(
            "records",
            state=[state] if isinstance(state, str) else list(state),
            tool=tool,
            conversation=conversation,
            turn=turn,
            key=key,
            text=text,
            since=since and round(since.timestamp() * 1000),
            before=before and round(before.timestamp() * 1000),
            cursor=cursor,
            limit=limit,
        )
        return Page(read_records(page["records"]), page["cursor"])

    def record(self, key: str) -> Record | None:
        found = self._ask("record", key=key)
        return read(Record, found) if found else None

    def latest(self, tool: str, business_key: object) -> Record | None:
        """The record that answers a new call with this key. Several `key` arguments make a dict."""
        found = self._ask("latest", tool=tool, value=argument_json("key", business_key, True))
        return read(Record, found) if found else None

    def parts(self, key: str) -> list[Record]:
        """The calls that were made inside another."""
        return read_records(self._ask("parts", key=key))

    def history(self, key: str) -> list[Entry]:
        """All that happened to a record, oldest first."""
        return [read(Entry, entry) for entry in self._ask("history", key=key)]

    def stats(self, period: Span = "24h") -> list[ToolStats]:
        return [ToolStats(**tool) for tool in self._ask("stats", period=period)]

    def resolve(self, record: Record, resolution: Resolution, *, by: str, reason: str) -> Record:
        """Settles a call in doubt on an operator's word, unless it has changed since it was read."""
        return self._decide(record, {"resolve": finding(resolution)}, by, reason)

    def approve(self, record: Record, *, by: str, reason: str) -> Record:
        """Lets a call that awaits approval run once, when it is next made, with the record's arguments."""
        return self._decide(record, "approve", by, reason)

    def deny(self, record: Record, *, by: str, reason: str) -> Record:
        return self._decide(record, "deny", by, reason)

    def reopen(self, record: Record, *, by: str, reason: str) -> Record:
        """Lets a business key that is done or has failed run again."""
        return self._decide(record, "reopen", by, reason)

    def _decide(self, record: Record, decision: object, by: str, reason: str) -> Record:
        seen = {"key": record.key, "runs": record.runs, "approval_request": record.approval_request}
        return read(Record, self._ask("decide", seen=seen, decision=decision, by=by, reason=reason))

    def erase(self, conversation: str) -> Removed:
        """Erases a conversation's settled records. A redelivered turn of it would then run again."""
        return Removed(**self._ask("erase", conversation=conversation))

    def purge(self) -> Removed:
        """Sweeps expired records now. An open ledger does this by itself."""
        return Removed(**self._ask("purge"))


def _verifying(task: native.Task, verifiers: Verifiers) -> Asked:
    def asked(event: Json) -> Job:
        verify, first = verifiers[event["tool"]], Run(task.run())
        return Job(lambda: verify(first), ambient(), Effect(dict, {}).found, cannot_tell)

    return asked
