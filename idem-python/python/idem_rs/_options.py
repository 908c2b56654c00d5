"""What a tool declares, and what its functions may answer. `docs/api.md` explains each option."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypedDict

from ._arguments import argument_json
from ._errors import Error, Invalid
from ._records import Json
from ._results import Adapter, needs_shape, store

#: A `timedelta`, or text such as `"500ms"` or `"24h"`.
Span = str | timedelta
Names = str | Collection[str]
#: What an error says about the effect, perhaps with a code that retries can match on.
Class = (
    Literal["not_applied", "rejected", "failed", "unknown"]
    | tuple[Literal["rejected", "failed"], str]
)


@dataclass(frozen=True)
class Happened:
    """It took effect, and `result` is what the tool would have returned."""

    result: Any


@dataclass(frozen=True)
class Partial:
    """Some of a bulk call happened. `remainder` has each argument that differs for the rest."""

    done: Any
    remainder: Mapping[str, Any]


Verdict = Happened | Partial | Literal["did_not", "rejected", "cannot_tell"]
#: `"done"` is for a call that happened and whose result is not known.
Resolution = Happened | Partial | Literal["done", "failed", "not_applied", "rejected"]


class UndoOptions(TypedDict, total=False):
    classify: Callable[[Exception], Class]
    classify_ok: Callable[[Any], Class | None]
    provider_dedupes: Span
    safe_to_repeat: bool
    resumable: bool
    wait: Span
    timeout: Span


class PartOptions(UndoOptions, total=False):
    verify: Callable[..., Any]
    settle: Span
    before: Callable[..., Any]
    replay_errors: Collection[type[Exception]]
    map_err: Callable[[Error], Exception]


class Options(PartOptions, total=False):
    name: str
    key: Names
    ignore: Names
    secret: Names
    skip: Names
    flatten: Names
    rename: Mapping[str, str]
    default: Mapping[str, Any]
    once: Literal["turn", "conversation"]
    replan: Literal["hold", "block", "run"]
    on_unknown: Literal["refuse", "ask_model"]
    undoes: str
    approval: bool | Callable[..., bool]


_FUNCTIONS = ("classify", "classify_ok", "verify", "before", "map_err")
_KEPT_HERE = {"classify", "classify_ok", "replay_errors", "map_err", "approval", "flatten"}


def declaration(options: Mapping[str, Any], known: Collection[str], **settled: object) -> str:
    """What the native module needs of `options`, as JSON."""
    if strays := options.keys() - set(known):
        raise Invalid(
            f"`{min(strays)}` is not an option here; these are: {', '.join(sorted(known))}"
        )
    given = {name: it for name, it in options.items() if it is not None}
    if wrong := [name for name in _FUNCTIONS if name in given and not callable(given[name])]:
        raise Invalid(f"`{wrong[0]}` must be a function")
    declared = {name: it for name, it in given.items() if name not in _KEPT_HERE}
    declared |= {"verify": "verify" in given, "before": "before" in given}
    return with_spans(declared | settled)


def with_spans(settings: object) -> str:
    def span(value: object) -> str:
        if not isinstance(value, timedelta):
            raise Invalid(f"a {type(value).__qualname__} is not the value of any option")
        return f"{value // timedelta(microseconds=1)}us"

    return json.dumps(settings, default=span)


def finding(said: object, adapter: Adapter | None = None) -> str | Json:
    """A verdict or a resolution, as the native module takes it."""
    match said:
        case Happened(result):
            # Plain JSON, as a provider gives it, is left for the annotation to read.
            return {"happened": store(result, adapter if needs_shape(result) else None)}
        case Partial(done, remainder):
            sides = {"done": done, "remainder": remainder}
            return {"partly": {name: argument_json(name, it) for name, it in sides.items()}}
    return said if isinstance(said, str) else type(said).__qualname__
