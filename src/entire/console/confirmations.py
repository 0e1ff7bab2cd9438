"""An action is first shown with its effect. It is then done once at most, and only if nothing has changed."""

import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from entire.console.layout import Notice
from entire.console.workspace import Workspace
from entire.core.errors import EntireError
from entire.reporting.page import Card, Part

_MOST_KEPT = 200
_CHANGED = "Nothing was done, since things have changed after that page was shown, perhaps in another tab."


@dataclass
class Confirmation:
    """What `act` would do, for its owner to see. It and `decline` return a sentence on what was done.

    `basis` gives all that the page rests on, and must give the same when it is confirmed. `pledge` has to be ticked.
    The browser goes `back` in any case.
    """

    title: str
    button: str
    back: str
    act: Callable[[], str]
    basis: Callable[[], object]
    cards: list[Card] = field(default_factory=list)
    panels: Sequence[Part] = ()
    notices: Sequence[Notice] = ()
    pledge: str = ""
    decline: Callable[[], str] | None = None
    is_grave: bool = False
    run_name: str | None = None
    outcome: Notice | None = None

    def __post_init__(self) -> None:
        self.seen = self.basis()


class Confirmations:
    """The latest that were shown, each under a key that nobody can guess."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._acting = workspace, threading.Lock()
        self.shown = LRUCache[str, Confirmation](_MOST_KEPT)

    def add(self, confirmation: Confirmation) -> str:
        self.shown[key := secrets.token_urlsafe(12)] = confirmation
        return key

    def settle(self, confirmation: Confirmation, action: Callable[[], str]) -> Notice:
        """A second call waits for the first, and gives its outcome. Other pages are served meanwhile."""
        workspace = self._workspace
        with self._acting:
            if confirmation.outcome is None:
                confirmation.outcome = Notice("bad", "This failed unexpectedly. See how things stand before you go on.")
                try:
                    with workspace.viewing:
                        workspace.is_writing = is_current = confirmation.basis() == confirmation.seen
                    confirmation.outcome = Notice("good", action()) if is_current else Notice("warn", _CHANGED)
                except EntireError as error:
                    confirmation.outcome = Notice("bad", str(error))
                finally:
                    workspace.is_writing = False
            return confirmation.outcome
