"""The decorator."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast, overload

from typing_extensions import Unpack

from . import _native
from ._arguments import argument_json
from ._call import Call
from ._effect import Effect
from ._errors import Invalid
from ._options import Options, declaration
from ._run import Run
from ._signature import Signature

F = TypeVar("F", bound=Callable[..., Any])


@overload
def idempotent(function: F, /, **options: Unpack[Options]) -> F: ...
@overload
def idempotent(**options: Unpack[Options]) -> Callable[[F], F]: ...
def idempotent(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Runs a `def` or an `async def` once for each intent, and gives every retry that run's result.

    The signature, annotations and docstring stay, so put a framework's own decorator above this one.

        @idempotent(key="order", ignore="reason")
        async def refund(order: str, amount: Decimal, reason: str = "") -> Receipt: ...
    """
    if function is None:
        return lambda function: _guarded(function, options)
    return _guarded(function, options)


def _guarded(function: F, options: Mapping[str, Any]) -> F:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise Invalid(
            f"`idempotent` takes a function, not a {type(function).__qualname__}; "
            "put it directly above the `def`, and pass its options by name"
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Invalid("a generator returns before it acts; guard the function that has the effect")
    name = options.get("name") or function.__name__
    if name == "<lambda>":
        raise Invalid("a lambda has no name to be recorded under; give it a `name`")
    signature = Signature(function, options)
    secret = signature.roles["secret"]
    defaults = (options.get("default") or {}).items()
    tool = _native.Tool(
        declaration(
            options,
            Options.__optional_keys__,
            name=name,
            site=f"{function.__module__}.{function.__qualname__}",
            default={it: argument_json(it, value, it in secret) for it, value in defaults},
            **signature.roles,
        )
    )
    approval = options.get("approval", False)

    def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        bound = signature.bind(args, kwargs)
        members = signature.members(bound)

        def run(first: Mapping[str, str | None]) -> Any:
            if not first:
                return function(*args, **kwargs)
            signature.restore(bound, first)
            return function(*bound.args, **bound.kwargs)

        def verify(first: Run) -> Any:
            skipped = {name: members.get(name) for name in signature.roles["skip"]}
            wanted = inspect.signature(options["verify"]).parameters.items()
            required = [name for name, it in wanted if it.default is it.empty]
            return options["verify"](*[skipped.get(name, first) for name in required] or [first])

        def before() -> Any:
            return options["before"](*bound.args, **bound.kwargs)

        arguments = signature.encode(members)
        is_needed = approval(*bound.args, **bound.kwargs) if callable(approval) else approval
        effect = Effect(run, options, signature.result_adapter, before, verify)
        return Call(tool, effect, arguments, bool(is_needed))

    def plain(*args: Any, **kwargs: Any) -> Any:
        return start(args, kwargs).wait()

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        return await start(args, kwargs).wait_async()

    wrapper = asynchronous if inspect.iscoroutinefunction(function) else plain
    return cast(F, functools.wraps(function)(wrapper))
