"""A retried turn against `idem serve`: IDEM_TOKEN=... python3 demo.py http://127.0.0.1:PORT"""

import os
import sys
import uuid

from idem import Ledger, Refused, current, idempotent, receipt

ledger = Ledger(sys.argv[1], os.environ["IDEM_TOKEN"])
charges: list[str] = []


@idempotent(ledger, ignore=["memo"])
def charge_card(customer: str, cents: int, memo: str) -> str:
    charges.append(current().provider_key)
    return f"charge {len(charges)}: {cents} cents from {customer} for {memo}"


conversation = str(uuid.uuid4())

with ledger.turn(conversation, "message-1").step().call():
    print("first attempt:", charge_card("c1", 4000, "March"))

turn = ledger.turn(conversation, "message-1")
step = turn.step()
try:
    with step.call():
        charge_card("C1", 4000, "March")
except Refused as refusal:
    print("reworded retry:", refusal)
with step.call():
    print("identical retry:", charge_card("c1", 4000, "the month of March"))
    print("  its label:", receipt().notice)
step.acknowledge()

step = turn.step()
with step.call():
    print("a real repeat:", charge_card("c1", 4000, "April"))
step.acknowledge()
print(f"4 calls, {len(charges)} charges")
