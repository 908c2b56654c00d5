"""The key format of docs/formats.md, implemented apart from the library.

Checks docs/key-vectors.json, or rewrites it when given --write.
"""

import argparse
import hashlib
import hmac
import itertools
import json
import re
import sys
import uuid
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any

VECTORS = Path(__file__).resolve().parents[2] / "docs" / "key-vectors.json"
MAX_DEPTH = 100
MAX_BYTES = 16 << 20
# Python counts U+001C to U+001F as white space, and Unicode does not.
BLANK = re.compile(r"[^\S\x1c-\x1f]*")
FIELDS = {
    "business": "namespace tool digest",
    "step": "namespace conversation turn occurrence tool digest",
    "numbered": "namespace conversation step tool digest",
    "once-turn": "namespace conversation turn tool digest",
    "once-conversation": "namespace conversation tool digest",
    "nested": "parent occurrence tool digest",
    "part": "parent label",
}

Vector = dict[str, Any]


def parse(text: str) -> Any:
    def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(members)) < len(members):
            raise ValueError("duplicate member")
        return dict(members)

    return json.loads(text, object_pairs_hook=unique)


def write(value: Any, depth: int = 0) -> str:
    if isinstance(value, (list, dict)) and depth == MAX_DEPTH:
        raise ValueError("too deep")
    if isinstance(value, list):
        return "[" + ",".join(write(item, depth + 1) for item in value) + "]"
    if isinstance(value, dict):
        members = (f"{write(k)}:{write(value[k], depth + 1)}" for k in sorted(value))
        return "{" + ",".join(members) + "}"
    if isinstance(value, float):
        digits = Decimal(repr(value))
        if not digits.is_finite():
            raise ValueError("not finite")
        return format(digits.normalize(), "f") if value else "0"
    return json.dumps(value, ensure_ascii=False)


def canonical(value: Any) -> bytes:
    text = write(value).encode()  # Raises on a lone surrogate.
    if len(text) > MAX_BYTES:
        raise ValueError("too large")
    return text


def is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        return is_blank(list(value.values()))
    if isinstance(value, list):
        return all(map(is_blank, value))
    return value is None or (isinstance(value, str) and bool(BLANK.fullmatch(value)))


def key(kind: str, *fields: bytes | str | int) -> bytes:
    hasher = hashlib.sha256()
    for field in ("idem/1", kind, *fields):
        data = field if isinstance(field, bytes) else str(field).encode()
        hasher.update(len(data).to_bytes(4, "big") + data)
    return hasher.digest()


def provider_key(record: bytes, generation: int) -> str:
    data = bytearray(record[:6] + key("provider", record, generation)[6:16])
    data[6] = data[6] & 0x0F | 0x40
    data[8] = data[8] & 0x3F | 0x80
    return str(uuid.UUID(bytes=bytes(data)))


def identity(call: Vector) -> Any:
    """The business value, or else the arguments that count."""
    if "roles" not in call:
        return parse(call.get("value") or call.get("arguments", "null"))
    keyed, plain = (
        {a["name"]: parse(a["json"]) for a in call["roles"] if a["role"] == role}
        for role in ("key", "plain")
    )
    return keyed.popitem()[1] if len(keyed) == 1 else keyed or plain


def key_of(call: Vector, salt: bytes = b"") -> bytes:
    digest = hashlib.sha256(canonical(identity(call))).digest()
    if salt:
        digest = hmac.digest(salt, key("secret", digest), "sha256")
    fields = call | {
        "digest": digest,
        "parent": bytes.fromhex(call.get("parent", "")),
    }
    first = key(call["kind"], *(fields[name] for name in FIELDS[call["kind"]].split()))
    return key("again", first, call["again"]) if "again" in call else first


def keyed(call: Vector) -> Vector:
    """What a call with a secret in its identity is named in a ledger with some salt."""
    if not any(argument["secret"] for argument in call.get("roles", [])):
        return {}
    salt = bytes(range(32))
    record = key_of(call, salt)
    sent = [provider_key(record, n) for n in range(3)]
    return {"keyed": {"salt": salt.hex(), "key": record.hex(), "provider_keys": sent}}


def number_calls(steps: list[Vector]) -> None:
    """Gives each call of one attempt its occurrence and key."""
    seen: dict[bytes, set[int]] = defaultdict(set)
    for step in steps:
        ids: dict[bytes, dict[str, int]] = defaultdict(dict)
        for call in step["calls"]:
            same = canonical(identity(call))
            rank = 0
            if not is_blank(call["id"]):
                rank = ids[same].setdefault(call["id"], len(ids[same]))
            free = (n for n in itertools.count() if n not in seen[same])
            call["occurrence"] = next(itertools.islice(free, rank, None))
            scope = {"namespace": "default", "conversation": "c", "turn": "t"}
            call["key"] = key_of(
                call | scope | {"kind": "step", "tool": "charge"}
            ).hex()
        for call in step["calls"]:
            if step["acknowledged"] and call["id"] not in step["discarded"]:
                seen[canonical(identity(call))].add(call["occurrence"])


CANONICAL = {
    "literals": "[null, true, false]",
    "empty containers": ' { "b" : [ ] ,\n\t"a" : { } , "" : "" }\r\n',
    "members sort at every level": '{"b":{"z":1,"y":null},"a":[{"d":1,"c":2}]}',
    "a list keeps its order": "[3,1,2,1]",
    "a prefix sorts first": '{"a!":1,"a":2,"a ":3,"B":4,"10":5,"9":6}',
    "names sort unescaped": r'{"A":1,"\n":2,"\"":3,"\u0001":4,"\\":5,"]":6}',
    "names sort by code point": r'{"\ud83d\ude00":1,"\uff61":2,"\u00e9":3,"z":4}',
    "short escapes": r'"\u0008\u0009\u000A\u000C\u000D\u0022\u005C"',
    "other control characters": r'"\u0000\u000B\u001F"',
    "needless escapes": r'"\/\u0041\u007f\u00E9\u2028\uD83D\uDE00"',
    "no normalisation": r'["\u00e9","e\u0301"," Ann "]',
    "punctuation in strings": r'{"a,:":"}]","[{":"\\"}',
    "spellings of one": "[1,1.0,1e0,10E-1,0.1e+1]",
    "spellings of zero": "[0,-0,0.0,-0.0,0e9,1e-999]",
    "fractions": "[0.1,19.990,-1.50E-7,0.00001,0.30000000000000004]",
    "no exponent": "[1e15,1e16,1e21,1e23,-1.25e30]",
    "a tie takes the even digit": "[1125899906842624.25,1125899906842624.75]",
    "the ends of a double": "[5e-324,2.2250738585072014e-308,1.7976931348623157e308]",
    "a point means a double": "[9007199254740993.0,9223372036854775808.0]",
    "64 bits": "[9007199254740993,18446744073709551615,-9223372036854775808]",
    "beyond 64 bits": "[18446744073709551617,-9223372036854775809]",
    "beyond 128 bits": "1234567890123456789012345678901234567890123456789",
    "the deepest nesting": "[" * 100 + "]" * 100,
}
REFUSED = {
    "a duplicate member": '{"a":1,"b":2,"a":1}',
    "a duplicate behind an escape": r'[{"a":1,"\u0061":2}]',
    "an infinite number": "-1e999",
    "a lone surrogate": r'"\ud83d"',
    "too deep": "[" * 101 + "]" * 101,
}
BLANKS = ["null", '""', r'" \t\u00a0\u3000"', "[]", "{}", '{"id":[null," "]}']


def key_cases() -> dict[str, Vector]:
    def argument(name: str, role: str, text: str, secret: bool = False) -> Vector:
        return {"name": name, "role": role, "secret": secret, "json": text}

    tool = {"namespace": "default", "tool": "charge"}
    arguments = {"arguments": '{"customer": "c1", "cents": 4e3}'}
    talk = tool | {"conversation": "conversation-42"}
    turn = talk | {"turn": "message-7"}
    business = {"kind": "business", **tool}
    step = {"kind": "step", **turn, "occurrence": 0}
    numbered = {"kind": "numbered", **talk, **arguments}
    once_turn = {"kind": "once-turn", **turn, **arguments}
    once_conversation = {"kind": "once-conversation", **talk, **arguments}
    # Every vector's parent is the first of the cases below.
    parent = {"parent": key_of(business | {"value": '"O7"'}).hex()}
    nested = {"kind": "nested", **parent, "tool": "reserve", **arguments}
    order, cents = argument("order", "key", '"O7"'), argument("cents", "plain", "400")
    memo, line = argument("memo", "ignore", '"March"'), argument("line", "key", "2")
    pin = argument("pin", "plain", '"0042"', secret=True)
    return {
        "business": business | {"value": '"O7"'},
        "another namespace": business | {"namespace": "café", "value": '"O7"'},
        "zero is a key": business | {"value": "0"},
        "false is a key": business | {"value": "false"},
        "a control character is a key": business | {"value": r'"\u001f"'},
        "an object as a key": business | {"value": '{"order":"O7","line":2}'},
        "one key argument": business | {"roles": [order, cents, memo]},
        "two key arguments": business | {"roles": [order, line, cents]},
        "a secret key argument": business | {"roles": [order | {"secret": True}]},
        "business, again": business | {"value": '"O7"', "again": "message-9"},
        "step": step | arguments,
        "a later occurrence": step | arguments | {"occurrence": 12},
        "fields apart": step | arguments | {"conversation": "ab", "turn": "c"},
        "fields apart, shifted": step | arguments | {"conversation": "a", "turn": "bc"},
        "step with roles": step | {"roles": [memo, pin, cents]},
        "step with no plain argument": step | {"roles": [memo]},
        "numbered": numbered | {"step": 7},
        "the last step number": numbered | {"step": 2**64 - 1},
        "once in a turn": once_turn,
        "once in a turn, again": once_turn | {"again": "message-9"},
        "once in a conversation": once_conversation,
        "once in a conversation, again": once_conversation | {"again": "message-9"},
        "nested": nested | {"occurrence": 0},
        "nested, a later occurrence": nested | {"occurrence": 2},
        "part": {"kind": "part", **parent, "label": "capture"},
    }


def occurrence_cases() -> dict[str, list[Vector]]:
    def step(
        *ids: str, seen: bool = True, discard: str = "", cents: int = 40
    ) -> Vector:
        calls = [{"id": name, "arguments": f'{{"cents":{cents}}}'} for name in ids]
        return {"calls": calls, "acknowledged": seen, "discarded": discard.split()}

    return {
        "a retry until acknowledged": [step("a", seen=False), step("b"), step("b")],
        "the same id or none is a retry": [step("a", "a", "", " "), step("")],
        "another id is another call": [step("a", "b", "a", "c"), step("a", "b")],
        "a discard leaves a gap": [step("a", "b", "c", discard="b"), step("d", "e")],
        "other arguments count apart": [step("a"), step("b", cents=41), step("c")],
    }


def is_wide(text: str) -> bool:
    integers: list[str] = []
    json.loads(text, parse_int=integers.append)
    return any(not -(2**63) <= int(digits) < 2**64 for digits in integers)


def is_refused(text: str) -> bool:
    try:
        canonical(parse(text))
    except ValueError:
        return True
    return False


# Types that JSON lacks, each as the text that its constructor reads, and its canonical form.
TYPED = [
    ("decimal", "4.00", '"4"'),
    ("decimal", "1.2E+3", '"1200"'),
    ("decimal", "-1.50E-7", '"-0.00000015"'),
    ("decimal", "-0.0", '"0"'),
    ("decimal", "0." + "1" * 40, '"0.' + "1" * 40 + '"'),
    ("datetime", "2026-06-01T11:30:00+02:00", '"2026-06-01T09:30:00Z"'),
    ("datetime", "2026-06-01T09:30:10.120+00:00", '"2026-06-01T09:30:10.12Z"'),
    ("local-datetime", "2026-06-01T09:30:00", '"2026-06-01T09:30:00"'),
    ("date", "2026-06-01", '"2026-06-01"'),
    ("time", "09:30:00.500", '"09:30:00.5"'),
    ("duration", "90.5", '"PT90.5S"'),
    (
        "uuid",
        "8FBF9D767ABC4B7F8B82C8E9600C61A0",
        '"8fbf9d76-7abc-4b7f-8b82-c8e9600c61a0"',
    ),
    ("bytes", "00ff10", "[0,255,16]"),
    ("integer", "-18446744073709551617", "-18446744073709551617"),
    ("set", '[9, 10, "é", "z"]', '["z","é",10,9]'),
    ("map", '[[2, "b"], [10, "a"]]', '{"10":"a","2":"b"}'),
]


def vectors() -> Vector:
    assert all(map(is_refused, REFUSED.values()))
    assert all(is_blank(parse(text)) for text in BLANKS)
    attempts = occurrence_cases()
    for steps in attempts.values():
        number_calls(steps)
    return {
        "format": "idem/1",
        "canonical": [
            {
                "name": name,
                "input": text,
                "canonical": canonical(parse(text)).decode(),
                "wide": is_wide(text),
            }
            for name, text in CANONICAL.items()
        ],
        "refused": [{"name": name, "input": text} for name, text in REFUSED.items()],
        "blank": [{"input": text} for text in BLANKS],
        "typed": [
            {"type": kind, "input": text, "canonical": form}
            for kind, text, form in TYPED
        ],
        "keys": [
            {
                "name": name,
                **call,
                "key": key_of(call).hex(),
                "provider_keys": [provider_key(key_of(call), n) for n in range(3)],
                **keyed(call),
            }
            for name, call in key_cases().items()
        ],
        "occurrences": [{"name": name, "steps": s} for name, s in attempts.items()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite the vectors")
    expected = (json.dumps(vectors(), indent=2) + "\n").encode()
    if parser.parse_args().write:
        VECTORS.write_bytes(expected)
    elif VECTORS.read_bytes() != expected:
        sys.exit(
            f"{VECTORS} differs from this implementation; --write, then see the diff"
        )


if __name__ == "__main__":
    main()
