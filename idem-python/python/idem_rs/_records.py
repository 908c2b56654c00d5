"""What a ledger says of its calls. The fields are those of `idem --json`."""

import dataclasses
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

Json = dict[str, Any]
State = Literal[
    "pending",
    "done",
    "failed",
    "not_applied",
    "unknown",
    "attached",
    "rejected",
    "partly",
    "awaiting_approval",
]
T = TypeVar("T", "Record", "Entry")


@dataclass(frozen=True)
class Receipt:
    """The account of one call. `age` is that of the earlier run, if its outcome was given back."""

    tool: str
    key: str
    outcome: str
    replayed: bool
    call_id: str | None
    parent: str | None
    age: timedelta | None
    notice: str | None


@dataclass(frozen=True)
class Record:
    """A call as the ledger has it. Its arguments and result are as JSON decodes them."""

    key: str
    provider_key: str
    namespace: str
    tool: str
    state: State
    conversation: str | None
    turn: str | None
    call_id: str | None
    worker: str | None
    business_key: Any
    arguments: Any
    has_result: bool
    result: Any
    error: str | None
    error_code: str | None
    runs: int
    replays: int
    created_at: datetime
    changed_at: datetime
    unknown_since: datetime | None
    expires_at: datetime | None
    tombstone: bool
    parent: str | None
    attached_to: str | None
    round: int
    undone: bool
    reopened: bool
    undoes: str | None
    approval_request: int | None
    approved: bool
    partial: Json | None


@dataclass(frozen=True)
class Entry:
    """One line of a record's history."""

    at: datetime
    event: str
    state: State
    runs: int
    count: int
    conversation: str | None
    turn: str | None
    call_id: str | None
    worker: str | None
    by: str | None
    detail: str | None


@dataclass(frozen=True)
class Page:
    """Records, newest first. With a `cursor`, another page follows."""

    records: list[Record]
    cursor: str | None


@dataclass(frozen=True)
class Recap:
    """The writes of one turn. It prints as text for a prompt."""

    text: str
    ran: list[Record]
    running: list[Record]
    unknown: list[Record]
    awaiting_approval: list[Record]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Reconciled:
    """What one pass made of the records in doubt."""

    settled: int
    undecided: int
    deferred: int
    unverifiable: int


@dataclass(frozen=True)
class Removed:
    """What an erasure or a purge did. Unresolved records are `kept`."""

    deleted: int
    tombstoned: int
    kept: int


@dataclass(frozen=True)
class ToolStats:
    """What a tool's calls came to in a period, and how many are `unknown` now."""

    tool: str
    ran: int
    resent: int
    replayed: int
    held: int
    conflicts: int
    in_doubt: int
    in_flight: int
    barred: int
    succeeded_twice: int
    unknown: int


_TIMES = {"at", "created_at", "changed_at", "unknown_since", "expires_at"}


def read(shape: type[T], json: Json) -> T:
    fields = {field.name: json[field.name] for field in dataclasses.fields(shape)}
    for name in _TIMES & fields.keys():
        # Python reads a `Z` only from 3.11 on.
        fields[name] = fields[name] and datetime.fromisoformat(fields[name].replace("Z", "+00:00"))
    return shape(**fields)


def read_records(listed: list[Json]) -> list[Record]:
    return [read(Record, record) for record in listed]


def read_recap(json: Json) -> Recap:
    return Recap(json.pop("text"), **{name: read_records(it) for name, it in json.items()})


def read_receipt(json: Json) -> Receipt:
    seconds = json.pop("age_seconds")
    return Receipt(age=None if seconds is None else timedelta(seconds=seconds), **json)
