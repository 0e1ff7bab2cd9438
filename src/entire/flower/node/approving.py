"""What a partner's owner is asked to approve, set against what it has approved before."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from entire.core.errors import InputError
from entire.flower.node import consent
from entire.flower.node.disclosure import Disclosure, disclose
from entire.flower.node.home import Approval, Home
from entire.flower.plan import Invitation, Proposal


@dataclass(frozen=True)
class Review:
    """An invitation as it bears on one table and one cost. Making it sends nothing and stores nothing."""

    invitation: Invitation
    disclosure: Disclosure
    before: Approval | None

    @property
    def is_approved(self) -> bool:
        return self.disclosure.approval == self.before

    @property
    def changes(self) -> list[str]:
        return consent.changes(self.before, self.disclosure.approval.proposal) if self.before else []

    @property
    def new_code(self) -> str | None:
        """The hash of the operator's code, if that needs an approval of its own."""
        digest = self.disclosure.approval.proposal.plan.code_digest
        return None if self.before and digest == self.before.proposal.plan.code_digest else digest

    @property
    def keeps_own_settings(self) -> bool:
        before, now = self.before, self.disclosure.approval
        return before is not None and (before.settings, before.min_price) == (now.settings, now.min_price)

    def approve(self, home: Home) -> None:
        home.approve(self.invitation, self.disclosure.approval)
        if not self.is_approved:
            home.note(pending=None, encodings=0)


def review(
    home: Home | None,
    invitation: Invitation,
    data: Path,
    cost: float,
    given: Mapping[str, Any],
    min_price: float | None,
) -> Review:
    """`given` has limits and table options. A safeguard that was set once stays, whether or not it is given again."""
    before = home.approval if home and not home.folder.is_file() else None
    settings = (before.settings if before else {}) | {"cost_per_round": cost, "data": str(data.resolve())}
    settings |= {key: value for key, value in given.items() if value is not None}
    min_price = before.min_price if before and min_price is None else min_price
    return Review(invitation, disclose(proposal_for(home, invitation), settings, min_price), before)


def proposal_for(home: Home | None, invitation: Invitation) -> Proposal:
    """What there is to approve or to carry on with: a new invitation, a change that waits, or what was approved."""
    is_new = home is None or home.is_new_here(invitation)
    if home is None or (approval := home.approval) is None:
        if invitation.expires < datetime.now(UTC):
            raise InputError(
                f"This invitation expired on {invitation.expires:%Y-%m-%d at %H:%M} UTC. Ask for a new one."
            )
        return invitation.proposal
    return invitation.proposal if is_new else home.state.pending or approval.proposal
