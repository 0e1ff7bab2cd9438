"""The one walk over an update: validate it, take its correction off, measure and sketch it."""

from collections.abc import Callable

from entire.core.arrays import Array
from entire.core.weights import Weights
from entire.ledger.books import Books
from entire.ledger.paymaster import Failure
from entire.screening.update import Update, UpdateScreen
from entire.server.global_model import GlobalModel


class Intake:
    """One round's. A worker may do the walk while the update is in its cache. Otherwise it is done on arrival."""

    def __init__(self, model: GlobalModel, screen: UpdateScreen | None, books: Books) -> None:
        self._model, self._screen, self._members = model, screen, books.members
        self.commitments = books.period.signed.commitments if books.period.signed else {}
        self._early: dict[int, tuple[Weights, Update | Failure]] = {}

    def early(self, index: int, correction: Array | None) -> Callable[[Weights], None]:
        """What the thread that makes this client's update may call with it."""

        def walk(sent: Weights) -> None:
            self._early[index] = sent, self._walked(index, sent, correction)

        return walk

    def take(self, index: int, sent: Weights) -> Update | Failure:
        seen, taken = self._early.pop(index, (None, None))
        return taken if taken and seen is sent else self._walked(index, sent, self._model.correction(index))

    def _walked(self, index: int, sent: Weights, correction: Array | None) -> Update | Failure:
        if flaw := self._model.flaw(sent):
            return Failure("rejected", flaw)
        member = self._members[index]
        update = Update(index, sent, correction, member.examples, self.commitments.get(member.client))
        if self._screen:
            self._screen.prepare(update)
        return update
