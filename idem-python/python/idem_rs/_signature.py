"""Binds a call to its arguments' names, and gives a re-send those of its first run."""

import copy
import dataclasses
import functools
import inspect
import itertools
import json
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pydantic

from ._arguments import argument_json, fields_of
from ._errors import Invalid
from ._options import Names
from ._results import Adapter, adapter_for, validate
from ._surroundings import Surroundings


class Signature:
    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        parameters = self._signature.parameters
        self.roles = {
            role: _listed(options.get(role) or ()) for role in ("key", "ignore", "secret", "skip")
        }
        self._surroundings = Surroundings(
            function, parameters, self.roles, bool(options.get("once"))
        )
        if (receiver := self._surroundings.receiver) and receiver not in self._surroundings.paths:
            self.roles["skip"].append(receiver)
        self._flattened = _listed(options.get("flatten") or ())
        self._flattened += [name for name, it in parameters.items() if it.kind == it.VAR_KEYWORD]
        named = [*self.roles.values(), options.get("rename") or (), options.get("default") or ()]
        present = [*parameters, *sorted(self._surroundings.paths - parameters.keys())]
        self._check(self._flattened or itertools.chain(*named), present)

    def _check(self, names: typing.Iterable[str], present: Collection[str]) -> None:
        if strays := set(names).difference(present):
            known = ", ".join(present) or "none"
            raise Invalid(
                f"`{min(strays)}` has a role, and is no argument, nor a variable that the "
                f"function's body takes from around it; these are: {known}"
            )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def members(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        """Every argument by name, and whatever else has a role."""
        members = self._with_fields(bound) if self._flattened else bound.arguments
        if outer := self._surroundings.members(bound.arguments):
            if twice := outer.keys() & members.keys() - {self._surroundings.receiver}:
                raise Invalid(f"`{min(twice)}` is captured, so a call cannot pass it as well")
            members = members | outer
        # A misspelt secret would be stored.
        self._check(self.roles["secret"], members)
        return members

    def _with_fields(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        members = {name: it for name, it in bound.arguments.items() if name not in self._flattened}
        for name in self._flattened:
            value = bound.arguments[name]
            fields = dict(value) if isinstance(value, Mapping) else fields_of(value)
            if name in self.roles["skip"]:
                fields = {name: value}
            if fields is None or fields.keys() & members.keys():
                fix = (
                    "it must be a model, a dataclass or a dict, whose fields no other argument has"
                )
                raise Invalid(f"`{name}` cannot be flattened: {fix}")
            members |= fields
        return members

    def encode(self, members: Mapping[str, Any]) -> dict[str, str]:
        skipped, secret = self.roles["skip"], self.roles["secret"]
        return {
            name: argument_json(name, value, name in secret)
            for name, value in members.items()
            if name not in skipped
        }

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        # On first use, when the classes that they name have been defined.
        return _hints_of(self._function)

    @functools.cached_property
    def result_adapter(self) -> Adapter | None:
        return adapter_for(self._hints.get("return", Any))

    def restore(self, bound: inspect.BoundArguments, first: Mapping[str, str | None]) -> None:
        """Providers refuse changed parameters under a used key, and people approve a wording."""
        for name, text in first.items():
            if name in bound.arguments and name not in self._flattened:
                own = bound.arguments[name]
                bound.arguments[name] = _as_first(name, own, text, self._hints)
                continue
            for holder in self._flattened if name not in self._surroundings.paths else ():
                bound.arguments[holder] = _with_field(bound.arguments[holder], name, text)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _hints_of(owner: Any) -> dict[str, Any]:
    """Each on its own, so that one that only a type checker can resolve does not lose the rest."""
    hints, inner = dict[str, Any](), inspect.unwrap(owner)
    names = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or typing)
    for name, annotation in inspect.get_annotations(inner).items():
        try:
            one = type("One", (), {"__annotations__": {name: annotation}})
            hints |= typing.get_type_hints(one, names, include_extras=True)
        except (NameError, TypeError, AttributeError):
            continue
    return hints


def _as_first(name: str, own: Any, text: str | None, hints: Mapping[str, Any]) -> Any:
    text = text or "null"
    if json.loads(argument_json(name, own)) == json.loads(text):
        return own
    adapter = adapter_for(hints.get(name, Any if own is None else type(own)))
    try:
        first = validate(adapter, text) if adapter else json.loads(text)
        return first if json.loads(argument_json(name, first)) == json.loads(text) else own
    except (ValueError, Invalid):
        return own


def _with_field(holder: Any, name: str, text: str | None) -> Any:
    if isinstance(holder, Mapping):
        others = {key: value for key, value in holder.items() if key != name}
        return (
            others if text is None else others | {name: _as_first(name, holder.get(name), text, {})}
        )
    if name not in (fields_of(holder) or ()):
        return holder
    first = _as_first(name, getattr(holder, name), text, _hints_of(type(holder)))
    if isinstance(holder, pydantic.BaseModel):
        return holder.model_copy(update={name: first})
    assert dataclasses.is_dataclass(holder)
    changed = copy.copy(holder)
    object.__setattr__(changed, name, first)
    return changed
