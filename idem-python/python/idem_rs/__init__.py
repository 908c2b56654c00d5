"""idem makes an LLM agent's tool calls safe to retry.

Put `@idempotent` on a tool, `open` a ledger, and give your framework its adapter:
`idem_rs.langchain`, `idem_rs.openai_agents` or `idem_rs.pydantic_ai`.
"""

from ._context import again, current, init, receipts
from ._errors import (
    AwaitingApproval,
    Conflict,
    Error,
    Failed,
    Held,
    InFlight,
    Invalid,
    NameClash,
    NoLedger,
    NoScope,
    NoTurn,
    Partly,
    Rejected,
    ResultUnavailable,
    StoreError,
    Undone,
    Unknown,
    Unresolvable,
)
from ._guard import idempotent
from ._ledger import Ledger, open
from ._options import Class, Happened, Partial, Resolution, Verdict
from ._parts import Compensation, apart, part
from ._records import Entry, Page, Recap, Receipt, Reconciled, Record, Removed, ToolStats
from ._run import Current, Run
from ._turns import Step, Turn

__all__ = [
    "AwaitingApproval",
    "Class",
    "Compensation",
    "Conflict",
    "Current",
    "Entry",
    "Error",
    "Failed",
    "Happened",
    "Held",
    "InFlight",
    "Invalid",
    "Ledger",
    "NameClash",
    "NoLedger",
    "NoScope",
    "NoTurn",
    "Page",
    "Partial",
    "Partly",
    "Recap",
    "Receipt",
    "Reconciled",
    "Record",
    "Rejected",
    "Removed",
    "Resolution",
    "ResultUnavailable",
    "Run",
    "Step",
    "StoreError",
    "ToolStats",
    "Turn",
    "Undone",
    "Unknown",
    "Unresolvable",
    "Verdict",
    "again",
    "apart",
    "current",
    "idempotent",
    "init",
    "open",
    "part",
    "receipts",
]
