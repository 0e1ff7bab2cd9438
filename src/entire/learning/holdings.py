"""The rows that a learner is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from entire.core.arrays import Array
from entire.data.rows import Rows


@dataclass(frozen=True)
class Holdings:
    """The server's own rows and, in a simulation, each client's in the order of their names.

    `client_tests` has the clients' held-out rows. The owners name the client of each of the server's rows, where the
    data says it. A real server has no clients' rows, and knows the `class_counts` that they told.
    """

    encoding: dict[str, Any]
    test: Rows | None = None
    reference: Rows | None = None
    validation: Rows | None = None
    clients: Mapping[str, Rows] = field(default_factory=dict)
    client_tests: Mapping[str, Rows] = field(default_factory=dict)
    test_owners: Array | None = None
    validation_owners: Array | None = None
    class_counts: list[int] | None = None
