"""`@idempotent` for Python, over the HTTP API of `idem serve`. See docs/http-api.md."""

import contextlib
import copy
import functools
import http.client
import inspect
import json
import logging
import threading
import time
import urllib.parse
import uuid
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")
Json = dict[str, Any]
Class = Literal["not_applied", "rejected", "failed", "unknown"]

log = logging.getLogger("idem")
_CLAIMS_PER_CALL = 16
_VERDICTS_ON_OTHERS = 8
_RECEIPTS_PER_REQUEST = 256
_MAX_RESULT_BYTES = 16 << 20
# Far past what the server keeps, so that it never meets a secret that is cut in two.
_MAX_ERROR_LENGTH = 1 << 17


class Refused(Exception):
    """The tool did not run. `kind` is the answer, such as "held"; `str()` is for the model."""

    def __init__(self, answer: Json) -> None:
        super().__init__(answer.get("notice", answer["answer"]))
        self.kind: str = answer["answer"]
        self.answer = answer
        self.ask_again_seconds: float | None = answer.get("ask_again_seconds")


class LedgerError(Exception):
    """The ledger refused the request or could not be reached. The tool did not run."""

    def __init__(self, status: int | None, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.retryable = status is None or status in (408, 429) or status >= 500


class Run:
    """A call's first run under its current provider key."""

    def __init__(self, provider_key: str, first_arguments: Json, resend: bool) -> None:
        self._provider_key, self._first_arguments = provider_key, first_arguments
        self.resend = resend
        self._key_was_read = self._arguments_were_read = False

    @property
    def provider_key(self) -> str:
        """`provider_dedupes_seconds` sends again only a run that has read this."""
        self._key_was_read = True
        return self._provider_key

    @property
    def first_arguments(self) -> Json:
        """Its arguments, with "[secret]" for each secret."""
        self._arguments_were_read = True
        return self._first_arguments


@dataclass(frozen=True)
class Receipt:
    """Where a value came from. A replay has its age, and a notice for the model."""

    replayed: bool
    age_seconds: float | None
    notice: str | None


@dataclass(frozen=True)
class Happened:
    """What `verify` returns for a run that took effect."""

    result: Any


@dataclass(frozen=True)
class Partly:
    """What `verify` returns for a bulk run: what is done, and the arguments for the rest."""

    done: Any
    remainder: Json


Verdict = Happened | Partly | Literal["did_not", "rejected", "cannot_tell"]


class Ledger:
    """A hosted ledger. `observer` sees every call's last answer, which labels a replay."""

    def __init__(
        self, url: str, token: str, observer: Callable[[Json], None] = lambda _: None
    ) -> None:
        self._url, self._token = urllib.parse.urlsplit(url), token.strip()
        self.observer = observer
        self._tools: dict[str, str] = {}
        self._delivering: dict[threading.Thread, Json] = {}
        # http.client would quote it in its own refusal.
        if not (self._token.isascii() and self._token.isprintable()):
            raise ValueError("the token is malformed; pass what `idem token create` printed")
        is_local = self._url.hostname in ("localhost", "127.0.0.1", "::1")
        if self._url.scheme != "https" and not (self._url.scheme == "http" and is_local):
            raise ValueError("the token would travel in clear; use https:// or loopback")

    def turn(self, conversation: str, turn: str) -> "Turn":
        """Starts an attempt at a turn. Both ids must be the same on every retry."""
        return Turn(conversation, turn)

    def step_after(
        self, conversation: str, turn: str, stamps: Collection[str | None], lane: str | None = None
    ) -> "Step":
        """A step that has seen what the transcript with these stamps has."""
        if isinstance(stamps, str):
            raise TypeError("pass a list of stamps, even if there is one")
        step = Turn(conversation, turn).step()
        step._after = {"stamps": [stamp for stamp in stamps if stamp], "lane": lane}
        return step

    def flush(self) -> None:
        """Waits for the receipts of acknowledged steps. A normal exit does so too."""
        for thread in self._delivering.copy():
            thread.join()

    def _deliver(self, origin: Json, outcomes: list[Json]) -> None:
        """Sends receipts off the caller's path. One that is lost costs a hold, never an effect."""

        def send() -> None:
            try:
                for start in range(0, len(outcomes), _RECEIPTS_PER_REQUEST):
                    batch = outcomes[start : start + _RECEIPTS_PER_REQUEST]
                    self.post("/v1/receipts", {"outcomes": batch}, tries=3, timeout=5)
            except LedgerError as error:
                log.warning("receipts were not recorded, so a repeat will be held: %s", error)

        for ended in [thread for thread in self._delivering.copy() if not thread.is_alive()]:
            self._delivering.pop(ended, None)
        # Not a daemon, so that the interpreter waits for it.
        thread = threading.Thread(target=send, daemon=False)
        try:
            thread.start()
        except RuntimeError:
            send()
        else:
            self._delivering[thread] = origin

    def _catch_up(self, origin: Json) -> None:
        """A call would be held by an earlier turn whose receipts are still on their way."""
        for thread, other in self._delivering.copy().items():
            is_ours = other["conversation"] == origin.get("conversation")
            if is_ours and other["turn"] != origin["turn"]:
                thread.join()

    def post(self, path: str, body: Json, tries: int = 5, timeout: float = 90) -> Json:
        """Sends a request, and repeats it unchanged while that may help."""
        text = json.dumps(body, allow_nan=False)
        for pause in range(tries - 1):
            try:
                return self._send(path, text, timeout)
            except LedgerError as error:
                if not error.retryable:
                    raise
            time.sleep(min(0.1 * 2**pause, 2))
        return self._send(path, text, timeout)

    def _send(self, path: str, text: str, timeout: float) -> Json:
        # Unlike urllib, http.client takes the token to no proxy and follows no redirect.
        is_tls = self._url.scheme == "https"
        connect = http.client.HTTPSConnection if is_tls else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            with contextlib.closing(connect(self._url.netloc, timeout=timeout)) as connection:
                connection.request("POST", self._url.path.rstrip("/") + path, text, headers)
                response = connection.getresponse()
                reply = response.read().decode(errors="replace")
            if response.status == 200:
                return cast(Json, json.loads(reply))
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            raise LedgerError(None, f"the ledger did not answer: {error}") from error
        raise LedgerError(response.status, f"the ledger answered {response.status}: {reply}")


class Turn:
    """One attempt at a turn. Store `seen` with the transcript to resume in mid-turn."""

    def __init__(self, conversation: str, turn: str) -> None:
        self.origin = {"conversation": conversation, "turn": turn, "attempt": uuid.uuid4().hex}
        self.seen: dict[str, Json] = {}

    def step(self) -> "Step":
        """The calls of one model response. Until it is acknowledged, the next is its retry."""
        return Step(self)


class Step:
    """The calls of one model response."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._seen = turn, copy.deepcopy(turn.seen)
        self._calls: dict[str, list[Json]] = {}
        self._shown: list[tuple[Ledger, str, Json]] = []
        self._acknowledged = False
        self._after: Json = {}
        self._stamps: dict[str, str | None] = {}

    def stamp(self, call_id: str = "") -> str | None:
        """What to store beside that call's result, in a step from `step_after`."""
        return self._stamps.get(call_id)

    @contextlib.contextmanager
    def call(self, call_id: str = "") -> Iterator[None]:
        """Makes calls in this step. Identical ones under different ids each run."""
        with _setting(_step, (self, call_id)):
            yield

    def announce(self, call_id: str, tool: Callable[..., Any], /, **arguments: Any) -> None:
        """Lists a call ahead of time, so that it holds none of the step's others."""
        self._describe(call_id, *cast(Any, tool).idem_identify(**arguments))

    def acknowledge(self) -> None:
        """Says that the results are in the transcript: an identical call is now a new one.

        Acknowledge a turn's last step too, or an identical call in the next turn is held.
        """
        shown = [] if self._acknowledged else self._shown
        self._acknowledged = True
        outcomes: dict[Ledger, list[Json]] = {}
        for ledger, tool, seen in shown:
            for name, keys in seen.items():
                if name == "outcomes":
                    outcomes.setdefault(ledger, []).extend(keys)
                else:
                    _remember(self._turn.seen, tool, name, keys)
        for ledger, due in outcomes.items():
            ledger._deliver(self._turn.origin, due)

    def _describe(self, call_id: str, tool: str, arguments: Json) -> Json:
        calls = self._calls.setdefault(tool, [])
        calls.append({"call_id": call_id, "arguments": arguments})
        # By text, since Python holds that True == 1.
        step = list({json.dumps(call): call for call in list(calls)}.values())
        seen = {**self._seen.get(tool, {}), **self._seen.get("", {})}
        return {**self._turn.origin, **self._after, "call_id": call_id, "step": step, "seen": seen}


def _remember(seen: dict[str, Json], tool: str, name: str, entries: list[Any]) -> None:
    """Rounds go under no tool's name, since one tool's call can end another's round."""
    seen.setdefault("" if name == "rounds" else tool, {}).setdefault(name, []).extend(entries)


_step: ContextVar[tuple[Step, str] | None] = ContextVar("idem_step", default=None)
_run: ContextVar[Run] = ContextVar("idem_run")
_receipt: ContextVar[Receipt] = ContextVar("idem_receipt")


def current() -> Run:
    """The call whose body is running. Send its `provider_key` to the provider."""
    return _run.get()


def receipt() -> Receipt:
    """Says whether the last guarded call in this thread or task was a replay, and how old."""
    return _receipt.get()


def idempotent(
    ledger: Ledger,
    *,
    name: str | None = None,
    key: Collection[str] = (),
    ignore: Collection[str] = (),
    secret: Collection[str] = (),
    skip: Collection[str] = ("self",),
    once: Literal["turn", "conversation"] | None = None,
    classify: Callable[[Exception], Class] = lambda _: "unknown",
    verify: Callable[[Run], Verdict] | None = None,
    timeout: float = 3600,
    **policy: Any,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Runs a function once per intent. A replay returns its result as JSON decodes it."""
    if any(isinstance(names, str) for names in (key, ignore, secret, skip)):
        raise TypeError('a role takes a list of names, such as key=["order"]')
    roles = {"key": list(key), "ignore": [*{*ignore} - {*skip}], "secret": [*{*secret} - {*skip}]}
    declared = {"roles": roles, "once": once, "policy": {**policy, "verify": bool(verify)}}

    def decorate(body: Callable[P, T]) -> Callable[P, T]:
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(test(body) for test in lazy):
            raise TypeError("the function returns before it acts; guard a plain one")
        signature = inspect.signature(body)
        if strays := {*key, *ignore, *secret} - set(signature.parameters):
            raise TypeError(f"{body.__name__} has no argument {min(strays)!r} to give a role")
        tool, home = name or body.__name__, f"{body.__module__}.{body.__qualname__}"
        if (first := ledger._tools.setdefault(tool, home)) != home or tool == "<lambda>":
            raise TypeError(f"{home} could replay the results of {first}; give it a `name`")

        def identify(*args: Any, **kwargs: Any) -> tuple[str, Json]:
            bound = signature.bind_partial(*args, **kwargs)
            bound.apply_defaults()
            kept = {name: value for name, value in bound.arguments.items() if name not in skip}
            return tool, json.loads(json.dumps(kept, allow_nan=False))

        @functools.wraps(body)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            bound = signature.bind(*args, **kwargs)
            _, arguments = identify(*args, **kwargs)
            step, call_id = _step.get() or (None, "")
            origin = step._describe(call_id, tool, arguments) if step else {}
            request = {"tool": tool, "arguments": arguments, **declared, **origin}

            def returned(answer: Json) -> None:
                seen, replayed = answer.get("seen", {}), answer.get("answer") == "replay"
                if step:
                    step._shown.append((ledger, tool, seen))
                    step._stamps[call_id] = answer.get("stamp")
                    # Code that books, cancels and books again in one step means all three.
                    if "rounds" in seen and (replayed or answer.get("state") == "done"):
                        _remember(step._seen, tool, "rounds", seen["rounds"])
                _receipt.set(Receipt(replayed, answer.get("age_seconds"), answer.get("notice")))
                try:
                    ledger.observer(answer)
                except Exception:
                    log.exception("the observer failed")

            ledger._catch_up(origin)
            claim, answer = _begin(ledger, request, verify, timeout)
            if answer["answer"] != "run":
                returned(answer)
                if answer["answer"] == "replay":
                    return cast(T, answer["result"])
                raise Refused(answer)

            who = {name: origin.get(name) for name in ("conversation", "turn", "lane", "attempt")}
            report: Json = {"state": "unknown", "error": "the tool was interrupted"}
            run = _first_run(answer)
            try:
                if run.resend or answer.get("approved"):
                    bound.apply_defaults()
                    restorable = {*ignore} - {*secret, *skip}
                    bound.arguments.update(_first_wording(answer, arguments, restorable))
                # Calls inside the tool are not the model's, so they are in no step.
                with (
                    _renewing(ledger, claim, answer, timeout),
                    _setting(_step, None),
                    _setting(_run, run),
                ):
                    value = body(*bound.args, **bound.kwargs)
                report = {"state": "done"}
                with contextlib.suppress(Exception):
                    if len(json.dumps(value, allow_nan=False)) <= _MAX_RESULT_BYTES:
                        report["result"] = copy.deepcopy(value)
                return value
            except Exception as error:
                message = f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]
                report["error"] = message.encode(errors="replace").decode()
                report["state"] = classify(error)
                raise
            finally:
                report |= {"read_provider_key": run._key_was_read, "stamp": answer.get("stamp")}
                report["secrets"] = [arguments.get(name) for name in secret]
                returned(_settle(ledger, answer, {"claim": claim, **who, **report}))

        cast(Any, guarded).idem_identify = identify
        return guarded

    return decorate


def _begin(
    ledger: Ledger, request: Json, verify: Callable[[Run], Verdict] | None, timeout: float
) -> tuple[str, Json]:
    verdict: Json | None = None
    for tried in range(_CLAIMS_PER_CALL):
        claim, asked_at = str(uuid.uuid4()), time.monotonic()
        others = verify is not None and tried < _VERDICTS_ON_OTHERS
        request = {**request, "policy": {**request["policy"], "verify_others": others}}
        try:
            answer = ledger.post("/v1/calls", {**request, "claim": claim, "verdict": verdict})
            # A grant that was long on its way may have passed to another caller.
            age = time.monotonic() - asked_at
            if answer["answer"] == "run" and age > answer["lease_seconds"] / 2:
                ledger.post(f"/v1/calls/{answer['key']}/renew", {"claim": claim})
        except LedgerError as error:
            if error.status != 409:
                raise
            verdict = None
            continue
        if answer["answer"] != "verify" or verify is None:
            return claim, answer
        verdict = {"claim": claim, "key": answer["key"], "finding": "cannot_tell"}
        run = _first_run(answer)
        try:
            with _renewing(ledger, claim, answer, timeout):
                found = verify(run)
        except Exception:
            log.exception("verify failed, so it cannot tell")
        else:
            if answer.get("other_call") and not (run._key_was_read or run._arguments_were_read):
                log.warning("verify did not read the run that it was given, so it cannot tell")
            elif isinstance(found, Happened):
                verdict |= {"finding": "happened", "result": found.result}
            elif isinstance(found, Partly):
                verdict |= {"finding": "partly", **vars(found)}
            else:
                verdict["finding"] = found
    raise LedgerError(None, "the call kept losing its claim; make it again later")


def _settle(ledger: Ledger, grant: Json, report: Json) -> Json:
    """Never raises: the tool's outcome reaches its caller whatever the ledger does."""
    key = grant["key"]

    def send(tries: int) -> Json:
        try:
            return ledger.post(f"/v1/calls/{key}/settle", report, tries, timeout=10)
        except LedgerError as error:
            if error.status not in (400, 413) or "result" not in report:
                raise
        del report["result"]
        return send(tries)

    def keep_trying() -> None:
        try:
            send(tries=1000)
        except LedgerError as error:
            log.error("the outcome of %.12s was not recorded: %s", key, error)

    try:
        return send(tries=3)
    except LedgerError as error:
        log.warning("the outcome of %.12s is not recorded yet: %s", key, error)
        threading.Thread(target=keep_trying, daemon=True).start()
    state = report["state"]
    is_final = state == "done" or (state in ("failed", "rejected") and not grant["resend"])
    stamp = grant.get("stamp_if_done" if state == "done" else "stamp")
    return {"key": key, "seen": {"results": [key] if is_final else []}, "stamp": stamp}


@contextlib.contextmanager
def _renewing(ledger: Ledger, claim: str, grant: Json, timeout: float) -> Iterator[None]:
    ended, deadline = threading.Event(), time.monotonic() + timeout
    path, period = f"/v1/calls/{grant['key']}/renew", grant["lease_seconds"] / 4

    def renew() -> None:
        while not ended.wait(period) and time.monotonic() < deadline:
            try:
                ledger.post(path, {"claim": claim}, tries=1, timeout=period)
            except LedgerError as error:
                log.warning("renewing a lease failed: %s", error)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextlib.contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.set(value)
    try:
        yield
    finally:
        variable.reset(before)


def _first_run(grant: Json) -> Run:
    return Run(grant["provider_key"], grant["first_arguments"], grant["resend"])


def _first_wording(grant: Json, arguments: Json, names: set[str]) -> Json:
    """Those of `names` that are worded otherwise than a provider or an approver saw them."""
    first = grant["first_arguments"]
    return {
        name: copy.deepcopy(first[name])
        for name in names & first.keys()
        if json.dumps(first[name], sort_keys=True) != json.dumps(arguments[name], sort_keys=True)
    }
