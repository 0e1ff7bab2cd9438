"""A round's chance and timing: where its draws come from, and when it may start."""

import time

from entire.config.schema import Config
from entire.core.randomness import Randomness
from entire.core.weights import Weights
from entire.ledger import journal as ledger
from entire.ledger.bookkeeper import Bookkeeper
from entire.ledger.books import Books
from entire.server.privacy.policy import Privacy, keyed

_LOOK_SECONDS = 0.5


def wait_for_turn(keeper: Bookkeeper, every: float) -> float:
    """Until `every` seconds after the last round's start, or until a stop is asked for. Returns the time that it took.

    The start is the ledger's, so a crash does not hurry the next round. A round that was cut short is repeated at once.
    """
    books, begun = keeper.books, time.perf_counter()
    if not every or books.open_round or books.period.last_invited is None:
        return 0
    since = max(0.0, (ledger.now() - books.period.last_invited).total_seconds())
    while (left := every - since - (time.perf_counter() - begun)) > 0 and not keeper.catch_up().period.stop_asked:
        time.sleep(min(left, _LOOK_SECONDS))
    return time.perf_counter() - begun


class Draws:
    """Where invitations, noise and local seeds come from. A simulation follows its seed.

    Real clients, and any private run, get draws from the run's `secret`. A copy of a folder has the same secret. So a
    private run also keys its draws by what they are used on: only the same history gives the same draws.
    """

    def __init__(self, config: Config, privacy: Privacy, books: Books, secret: Randomness) -> None:
        seeds, period = Randomness.from_seed(config.seed), books.period
        self.noise = secret if (privacy.secret_draws if config.privacy else books.is_real) else seeds
        self._local = self.noise if books.is_real else seeds
        self.are_keyed = privacy.secret_draws
        if self.are_keyed and period.signed:
            circumstances = f"{period.opened.noise!r}/{period.opened.data_digest}/{period.signed.model_dump_json()}"
            self.noise = keyed(self.noise, circumstances.encode())

    def invitations(self, weights: Weights) -> Randomness:
        """For the round that starts from `weights`. Sampling hides a client only if each release has its own draw."""
        return keyed(self.noise, weights.parameters.tobytes()) if self.are_keyed else self.noise

    def local_seed(self, round_number: int, index: int) -> int:
        return self._local.seed("local training", round_number, index)
