"""The user's side of a guarded call: runs their functions, and says what came of each."""

import concurrent.futures
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _results
from ._context import Context
from ._drive import Job, describe
from ._errors import Error
from ._options import Happened, finding
from ._process import log
from ._records import Json
from ._run import Run

#: How frameworks pause a run, by module and class. They are not imported, since they may be absent.
_PAUSES = {
    ("langgraph.errors", "GraphInterrupt"),
    ("pydantic_ai.exceptions", "ApprovalRequired"),
    ("pydantic_ai.exceptions", "CallDeferred"),
}


@dataclass
class Effect:
    """A function of the user's, with its arguments, and the options that say what it did."""

    #: It is given the arguments that must be as the first run had them, as JSON text.
    run: Callable[[Mapping[str, str | None]], Any]
    options: Mapping[str, Any]
    adapter: _results.Adapter | None = None
    before: Callable[[], Any] = lambda: None
    verify: Callable[[Run], Any] = lambda _: "cannot_tell"
    #: What it last returned or raised.
    value: Any = None
    error: BaseException | None = None
    was_awaited: bool = False

    def job(self, first: Mapping[str, str | None], context: Context, is_body: bool = False) -> Job:
        return Job(lambda: self.run(first), context, self.returned, self.raised, is_body=is_body)

    def returned(self, value: object) -> Json:
        if _is_lazy(value):
            fix = f"the tool returned a {type(value).__name__}, so it has not finished; wait for it"
            self.error = TypeError(fix)
            return _failure(fix, "unknown")
        self.value, self.error = value, None
        stored = _results.store(value, self.adapter, self.was_awaited)
        sort = self._sort("classify_ok", value)
        if sort is None:
            return {"returned": stored}
        return _failure(stored.get("json", "the tool's result reported a failure"), sort)

    def raised(self, error: BaseException) -> Json:
        self.error = error
        if any((kind.__module__, kind.__name__) in _PAUSES for kind in type(error).__mro__):
            return _failure("the tool has paused, and has not been resumed yet", "paused")
        return _failure(describe(error), self._sort("classify", error), self._kept(error))

    def checked(self, error: BaseException) -> Json:
        self.error = error
        return _failure(describe(error), "not_applied")

    def found(self, verdict: object) -> object:
        if isinstance(verdict, Happened):
            self.value, self.error = verdict.result, None
        try:
            return finding(verdict, self.adapter)
        except Error as error:
            return {"error": str(error)}

    def _sort(self, option: str, outcome: object) -> object:
        try:
            return classify(outcome) if (classify := self.options.get(option)) else None
        except Exception as error:
            log.error("`%s` raised %s, so the call is in doubt", option, type(error).__name__)
            return "unknown"

    def _kept(self, error: BaseException) -> str | None:
        if type(error) not in (self.options.get("replay_errors") or ()):
            return None
        parts = [type(error).__qualname__, list(error.args), vars(error)]
        return _results.store(parts).get("json")

    def rebuilt(self, kept: str) -> BaseException | None:
        """The error that an earlier run raised."""
        try:
            (name, arguments, attributes), _ = _results.load(kept)
            kind = next(it for it in self.options["replay_errors"] if it.__qualname__ == name)
            error: BaseException = kind.__new__(kind, *arguments)
            error.args, error.__dict__ = tuple(arguments), attributes
        except Exception:
            return None
        return error


def cannot_tell(error: BaseException) -> Json:
    return {"error": describe(error)}


def _failure(message: str, sort: object, kept: str | None = None) -> Json:
    match sort:
        case None:
            name, code = "unknown", None
        case (str(name), str() | int() as given):
            code = str(given)
        case "not_applied" | "rejected" | "failed" | "unknown" | "paused":
            name, code = str(sort), None
        case _:
            log.error("`classify` gave no class that idem knows, so the call is in doubt")
            name, code = "unknown", None
    return {"raised": {"message": message, "class": name, "code": code, "kept": kept}}


def _is_lazy(value: object) -> bool:
    is_generator = inspect.isgenerator(value) or inspect.isasyncgen(value)
    return is_generator or isinstance(value, concurrent.futures.Future)
