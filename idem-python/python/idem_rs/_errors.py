"""Why idem did not run a tool or replay its result. A tool's own errors are never wrapped."""

import json
from collections.abc import Sequence

from ._records import Json, Record, read_records


class Error(Exception):
    """The base of idem's errors."""

    #: What to tell a model in place of a result, unless the mistake is the program's.
    notice: str | None = None
    #: Whether the same call, made later, can get another answer without anyone's help.
    retryable: bool = False
    #: The records that it is about. Only a hold has more than one.
    records: Sequence[Record] = ()

    @property
    def record(self) -> Record | None:
        return self.records[0] if self.records else None


class Unknown(Error):
    """An earlier run may have taken effect, and nothing that the tool declares makes another safe."""


class InFlight(Error):
    """Another caller was still running this call when `wait` ran out."""


class Conflict(Error):
    """The key was first used with other arguments."""

    #: The arguments that differ.
    fields: Sequence[str] = ()


class Held(Error):
    """The call may be a reworded repeat of one whose outcome the model has not seen."""


class Failed(Error):
    """An earlier run failed for good."""


class Rejected(Error):
    """The provider or an approver refused this call, and nothing happened."""


class Partly(Error):
    """Some of an earlier run happened. `record.partial` says which, and what is left."""


class Undone(Error):
    """An earlier run was undone, and this call could be a late retry of that run."""


class AwaitingApproval(Error):
    """The call has not run, and waits for `Ledger.approve`."""


class ResultUnavailable(Error):
    """An earlier run took effect, but its result cannot be given back."""


class NoLedger(Error):
    """The call is outside every scope, and there is no default ledger."""


class NoScope(Error):
    """The call is outside every scope, in a process that serves several namespaces."""


class NoTurn(Error):
    """A tool with no business key was called outside a step."""


class NameClash(Error):
    """Two functions use one tool name, so each would replay the other's results."""


class Invalid(Error):
    """A name, an argument, an option or a use of the library is refused."""


class Unresolvable(Error):
    """The record cannot be resolved, approved, denied or reopened as asked."""


class StoreError(Error):
    """The ledger could not be read or written. The tool did not run."""


_KINDS = {kind.__name__: kind for kind in Error.__subclasses__()}


def error_of(problem: Json) -> Error:
    error = _KINDS.get(problem["kind"], Error)(problem["message"])
    error.notice, error.retryable = problem["notice"], problem["retryable"]
    error.records = read_records(problem["records"])
    if isinstance(error, Conflict):
        error.fields = problem["fields"]
    return error


def from_json(text: str) -> Error:
    """The native module raises what this returns."""
    return error_of(json.loads(text))
