"""What the Python hosts share: the guarded tools, and the loop over requests."""

import asyncio
import json
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import idem_rs as idem

TIMEOUT = 2
request = SimpleNamespace()


class Declined(Exception):
    pass


def post(path, body):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{request.url}/{path}", json.dumps(body, default=str).encode()) as reply:
        return json.load(reply)


def pay(cents, memo):
    if (receipt := post("bank", {"cents": cents, "memo": memo})) == "declined":
        raise Declined("no funds")
    return receipt


def classify(error):
    return "rejected" if isinstance(error.__cause__ or error, Declined) else "unknown"


def serve(handle):
    for line in sys.stdin:
        vars(request).update(json.loads(line))
        request.store = Path(request.store)
        ended = handle(idem.open(request.ledger, lease="1s"))
        print(asyncio.run(ended) if asyncio.iscoroutine(ended) else ended, flush=True)
