from datetime import UTC, datetime

import pytest


@pytest.fixture
def set_clock(monkeypatch):
    """The ledger's."""

    def set_to(text):
        monkeypatch.setattr("entire.ledger.journal.now", lambda: datetime.fromisoformat(text).replace(tzinfo=UTC))

    return set_to
