"""Checked by mypy, and never run: a guarded tool keeps its signature."""

from decimal import Decimal

import idem_rs as idem
from typing_extensions import assert_type


@idem.idempotent(key="order", ignore=["reason"])
async def refund(order: str, amount: Decimal, reason: str = "") -> int:
    return await idem.apart("refund", lambda: refund(order, amount))


@idem.idempotent
def mail(to: str) -> bytes:
    return idem.part("send", to.encode)


async def uses() -> None:
    assert_type(await refund("O7", Decimal(4)), int)
    assert_type(mail(to="ann"), bytes)
    await refund("O7", 4.0)  # type: ignore[arg-type]
    idem.idempotent(keys="order")  # type: ignore[call-overload]
