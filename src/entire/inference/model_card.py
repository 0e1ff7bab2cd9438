"""What a partner keeps beside its copy of the model, so that it can predict without the ledger."""

from pydantic import BaseModel

from entire.config.resolved import TableTask

CARD = "model.json"


class ModelCard(BaseModel):
    """`table` has the encoding, and how the partner's own files are written. `code` is the approved code's folder."""

    name: str
    table: TableTask
    personal: list[float] | None = None
    code: str | None = None
