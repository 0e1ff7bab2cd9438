"""Where a period's invitations, noise and local seeds come from."""

import numpy as np

from entire.accounts.books import Books
from entire.aggregation.privacy import Privacy, keyed
from entire.randomness import Randomness
from entire.settings.schema import Config
from entire.state import State
from entire.weights import Weights

_MARKED = "secret draws"  # A period that has rounds without this mark goes on with the draws that it began with.


class Draws:
    """A simulation follows its seed. Real clients, and any private run, get draws from the run's `secret`.

    A copy of a folder has the same secret. So a private run also keys its draws by what they are used on: the same
    history gives the same draws, and any other gives independent ones.
    """

    def __init__(self, config: Config, privacy: Privacy, books: Books, state: State, secret: Randomness | None) -> None:
        seeds, period = Randomness.from_seed(config.seed), books.period
        if not period.rounds:
            state[_MARKED] = np.ones(1, np.int64)
        is_marked, is_real = state.get(_MARKED) is not None, books.opened.origin == "flower"
        is_hidden = privacy.secret_draws if config.privacy else bool(is_real and is_marked and books.secret_mark)
        self.noise = self._invitations = secret if secret and is_hidden else seeds
        self._local = self._invitations if is_real and is_marked else seeds
        self.noise_follows_step = privacy.secret_draws and (is_marked or is_real)
        self._follows_model = privacy.secret_draws and is_marked
        if self.noise_follows_step and period.signed:
            circumstances = f"{period.opened.noise!r}/{period.opened.data_digest}/{period.signed.model_dump_json()}"
            self.noise = keyed(self.noise, circumstances.encode())

    def invitations(self, weights: Weights) -> Randomness:
        """For the round that starts from `weights`. Sampling hides a client only if each release has its own draw."""
        return keyed(self.noise, weights.parameters.tobytes()) if self._follows_model else self._invitations

    def local_seed(self, round_number: int, index: int) -> int:
        return self._local.seed("local training", round_number, index)
