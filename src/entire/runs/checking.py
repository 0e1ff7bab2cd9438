"""Set up a job's screen and spot checks, and run the checks where the data is at hand."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from entire.accounts.books import Books
from entire.aggregation.privacy import privacy_policy
from entire.federation.coordinator import Scrutiny
from entire.learning.apart import apart
from entire.learning.losses import is_squared_error
from entire.learning.reference import ReferenceExamples
from entire.progress import progress_bar
from entire.randomness import Randomness
from entire.runs.job import Job
from entire.screening.samples import Reservoir, kept_samples
from entire.screening.screen import Screen
from entire.settings.resolved import ResolvedConfig
from entire.settings.schema import Config
from entire.state import State
from entire.store.entries import SpotChecked
from entire.store.secret import read_secret


def needs_secret(job: Job, config: Config) -> bool:
    """Real clients could work out whatever follows from the seed, whose default is no secret."""
    return privacy_policy(config).secret_draws or not job.simulated


def run_secret(job: Job, config: Config, books: Books, out: Path) -> Randomness:
    """A simulation repeats. Its secret follows from everyone's first examples, which no client is sent.

    A real period that began without a secret has no screen, and ends without one.
    """
    if privacy_policy(config).secret_draws or (books.secret_mark and not job.simulated):
        return read_secret(out, books.secret_mark)
    return Randomness(hashlib.sha256(f"{config.seed}/{books.periods[0].opened.data_digest}".encode()).digest())


def scrutiny(job: Job, config: Config, state: State, secret: Randomness) -> Scrutiny:
    screening, screen, reference = config.screening, None, None
    if screening.enabled:
        if job.reference is not None:
            reference = ReferenceExamples(job.network, job.reference, job.evaluator.loss, secret)
        alone = not privacy_policy(config).may_react_to_replies
        screen = Screen(job.network.shapes, state, secret, reference, private=alone, regression=_is_regression(job))
    reservoir = Reservoir(screening.spot_checks, state, secret, config.period.number)
    return Scrutiny(screen, reservoir if screening.spot_checks else None)


def _is_regression(job: Job) -> bool:
    """A client's own loop has its own loss, so a single output counts too."""
    *_, outputs = job.network.shapes.values()
    return is_squared_error(job.evaluator.loss) or outputs[:1] == (1,)


def before_forking(job: Job, trial: Callable[[], list[str]]) -> list[str]:
    """Run a trial that needs autograd, without spoiling the workers that are still to be forked."""
    return apart(trial, job.network.device) if job.simulated and (job.config.training.workers or 1) > 1 else trial()


def unchecked(job: Job) -> list[str]:
    """What the screen will not see. It is tried out, so that an unusable reference is refused before sign-up."""
    return before_forking(job, partial(_unchecked, job))


def _unchecked(job: Job) -> list[str]:
    screen = scrutiny(job, job.config, {}, Randomness.from_seed(job.config.seed)).screen
    return ["screening.enabled is false, so any well-formed update is used."] if screen is None else screen.unchecked


def spot_check(job: Job, config: ResolvedConfig, books: Books, state: State, *, progress: bool) -> SpotChecked | None:
    if job.auditor is None or not config.screening.spot_checks:
        return None
    checked, mismatches, local = [], {}, config.training.local
    with progress_bar("Spot checks", len(books.members), shown=progress) as advance:
        for index, member in enumerate(books.members):
            samples = kept_samples(state, index, job.network.layout.buffers, books.period.number)
            if repeats := [] if member.left else job.auditor(member.client, local, samples):
                checked.append(index)
            if rounds := sorted(repeat.round for repeat in repeats if not repeat.match):
                mismatches[index] = rounds
            advance()
    return SpotChecked(indexes=checked, mismatches=mismatches)
