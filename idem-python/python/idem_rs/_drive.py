"""Runs a native task to its end, and does what it asks, in this thread or in this event loop."""

import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from . import _native
from ._context import Context, using, variable
from ._errors import error_of
from ._process import log
from ._records import Json
from ._wakeups import next_event


class Job(NamedTuple):
    """Some of the user's code, and how to tell the task what came of it."""

    work: Callable[[], Any]
    context: Context
    returned: Callable[[Any], object]
    raised: Callable[[BaseException], object]
    #: Anything else, such as a cancellation or an interrupt, cancels the task.
    catches: tuple[type[BaseException], ...] = (Exception,)
    #: The caller gets its value, and so can be the one to await it.
    is_body: bool = False


class Unfinished(NamedTuple):
    """A plain function has returned an awaitable."""

    job: Job
    awaitable: Awaitable[Any]


Asked = Callable[[Json], Job]


def drive(task: _native.Task, asked: Asked) -> Json | Unfinished:
    """The task's last event."""
    try:
        while "ask" in (event := json.loads(task.wait())):
            job = asked(event)
            try:
                token = variable.set(job.context)
                try:
                    value = job.work()
                finally:
                    variable.reset(token)
                if inspect.isawaitable(value):
                    if job.is_body:
                        return Unfinished(job, value)
                    _refuse_to_wait(value)
            except job.catches as error:
                answer = job.raised(error)
            else:
                answer = job.returned(value)
            task.answer(json.dumps(answer))
    except BaseException:
        task.cancel()
        raise
    return _logged(event)


async def adrive(task: _native.Task, asked: Asked, unfinished: Unfinished | None = None) -> Json:
    """The task's last event."""
    try:
        if unfinished:
            await _do(task, unfinished.job._replace(work=lambda: unfinished.awaitable))
        while "ask" in (event := json.loads(await next_event(task))):
            await _do(task, asked(event))
    except BaseException:
        task.cancel()
        raise
    return _logged(event)


async def _do(task: _native.Task, job: Job) -> None:
    try:
        with using(job.context):
            value = job.work()
            while inspect.isawaitable(value):
                value = await value
    except job.catches as error:
        answer = job.raised(error)
    else:
        answer = job.returned(value)
    task.answer(json.dumps(answer))


def _refuse_to_wait(awaitable: Awaitable[Any]) -> None:
    if inspect.iscoroutine(awaitable):
        awaitable.close()
    raise TypeError("a plain call cannot wait for an async function; make both plain or both async")


def _logged(ending: Json) -> Json:
    for warning in ending["warnings"]:
        log.warning("%s", warning)
    return ending


class Died(BaseException):
    """A fault test has killed this process. Let it pass, as you would `KeyboardInterrupt`."""


def value_of(ending: Json | Unfinished) -> Any:
    """What a task that is no guarded call came to."""
    assert not isinstance(ending, Unfinished)
    if ending["end"] == "died":
        raise Died
    if ending["end"] == "error":
        raise error_of(ending["error"])
    return json.loads(ending.get("value", "null"))


def asks_nothing(event: Json) -> Job:
    raise AssertionError(f"an unexpected question: {event}")


def describe(error: BaseException) -> str:
    """An error as it is stored."""
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    return text.encode(errors="replace").decode()
