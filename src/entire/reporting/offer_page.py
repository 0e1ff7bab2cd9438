"""The page that a partner is sent. It holds nothing about the budget, the expected costs or any other partner."""

from collections.abc import Sequence
from dataclasses import dataclass

from entire.config.schema import Config
from entire.core.text import Sheet, counted, number, percent
from entire.learning.choice import kind_of
from entire.ledger.verdicts import SUSPENDING_DOUBT
from entire.reporting.page import Card, Part, page_text
from entire.server.expectations import Prospect
from entire.server.offer import Listing

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_MOST_COLUMNS = 50


@dataclass(frozen=True)
class OfferPage:
    """An offer to `client`, or else to whoever has no terms of its own. `columns` are those that the model reads."""

    config: Config
    prospects: Sequence[Prospect]
    listing: Listing
    is_private: bool
    columns: Sequence[str] = ()
    client: str | None = None

    def html(self) -> str:
        config = self.config
        cards = [
            Card("Rounds", f"{config.training.rounds:,}", "you are invited to some or all of them"),
            Card("Deadline", duration(config.federation.round_seconds), "from each invitation"),
        ]
        if prices := [one.price for one in self.prospects]:
            span = _span(self._price(min(prices)), self._price(max(prices)))
            cards.append(Card("Price", f"{span} {config.contracts.currency or ''}", "for each round that you deliver"))
        parts = [
            Part("The work", work_in_words(config, self.columns)),
            self._terms(),
            Part("After sign-up", self._after_sign_up()),
            Part("Screening and held pay", self._screening()),
            Part("Your data", self._data()),
        ]
        return page_text(f"Offer to {self.client}" if self.client else "Offer to take part", cards, parts, {})

    def _terms(self) -> Part:
        agreed, levels = self.listing.agreed, self.listing.items.participation.tolist()
        epsilons = dict(zip(levels, self.listing.epsilons, strict=True)) if self.is_private and self.prospects else {}
        if self.listing.refusal:
            return Part("Your terms", [f"A new partner is offered nothing: {self.listing.refusal}."])
        if not self.prospects:
            return Part("Your terms", ["Your terms were agreed with you by name, and are on a page of their own."])
        rows = [
            [
                *([] if agreed else [str(item)]),
                percent(one.level) if one.level >= 0.001 else f"{one.level * 100:.2g}%",
                self._price(one.price),
                _span(f"{one.fewest:,}", f"{one.most:,}"),
                _span(self._amount(one.fewest * one.lowest_price), self._amount(one.most * one.highest_price)),
                *([number(epsilons.get(one.level))] if epsilons else []),
            ]
            for item, one in enumerate(self.prospects, 1)
        ]
        currency = f" ({self.config.contracts.currency})" if self.config.contracts.currency else ""
        columns = [
            *([] if agreed else ["item"]),
            "share of the rounds",
            f"price a round{currency}",
            "rounds to expect",
            f"earnings to expect{currency}",
            *(["ε"] if epsilons else []),
        ]
        note = (
            "The ranges are for after confirmation, if you deliver whenever you are invited. They hold in about nine "
            "runs of ten if the other partners are as the operator expects, and are no promise."
        )
        choice = (
            "These terms were agreed with you by name. You may still decline."
            if agreed
            else "Choose one item, or decline. You do best with the item whose earnings exceed what its rounds cost "
            "you by the most. You need not tell anyone your cost."
        )
        lines = [choice]
        if (examples := self.listing.examples) is not None:
            whose = "your size" if self.client else "a partner of typical size"
            lines.append(
                f"This menu is made for {whose}, and a larger partner is invited more often. A size counts as the "
                "smaller of what the partner reports and what the operator has vouched for."
                + (f" Yours is taken to be {counted(examples, 'example')}." if self.client else "")
            )
        return Part("Your terms", lines, sheets=[Sheet("Your terms", columns, rows, note)])

    def _after_sign_up(self) -> list[str]:
        lines = ["Invitations are drawn by lot: in each round, your chance is your share of the rounds."]
        if self.config.contracts.budget_rule == "hard":
            lowest = min((one.lowest_level / one.level for one in self.prospects), default=1)
            price_falls = any(one.lowest_price < one.price * (1 - 1e-9) for one in self.prospects)
            lines.append(
                "Once everyone has signed, the operator confirms the terms. If they might cost more than the budget, "
                "the shares of the rounds are scaled down"
                + (f", here perhaps to {lowest:.0%} of what was signed. " if lowest < 0.995 else ". ")
                + (
                    "The price a round then falls too, as your cost does."
                    if price_falls
                    else "The price a round stays."
                )
            )
        lines.append(
            "You are told your confirmed terms before the first round. The run may stop early; all work up to then "
            "is paid."
        )
        return lines

    def _screening(self) -> list[str]:
        screening = self.config.screening
        lines = ["Updates are not screened: every well-formed update is paid."]
        if screening.enabled:
            lines = [
                "Each update is screened for signs that it was not trained, such as noise, a repeat or a copy. "
                "You are told each verdict, and how much of your pay is held.",
                "A failed update stays out of the model, and its pay is held. Honest updates fail now and then: later "
                "passes release what is held, and so does the run's end unless your failures outnumber your passes.",
                f"Once your failures lead your passes by {SUSPENDING_DOUBT}, you are suspended and invited no more.",
            ]
        if screening.spot_checks:
            lines.append(
                f"When you sign, you commit to a digest of your examples, so keep them as they are. The operator "
                f"keeps {counted(screening.spot_checks, 'update')} of yours, drawn in secret, and may have that work "
                "repeated where your examples are."
                + (" All your pay is held until that spot check has matched." if screening.hold_until_checked else "")
            )
        if screening.enabled or screening.spot_checks:
            lines.append(
                "No statistic takes money from you. Held pay is forfeited only by the operator's ruling, whose reason "
                "goes into the ledger. Pay that you have earned is final."
            )
        return lines

    def _data(self) -> list[str]:
        lines = ["Your examples stay with you. The operator sees your updates and your number of examples."]
        if self.config.privacy is None:
            lines.append(
                "The operator may also ask for totals over your rows: to encode a table's columns, and to measure the "
                "model. The model comes with no guarantee of differential privacy."
            )
        elif self.is_private and self.listing.delta:
            lines.append(
                f"Towards everyone but the operator, the model is differentially private for your data as a whole, "
                f"with at most your item's ε and δ = {self.listing.delta:g}, for all your periods so far together."
            )
        return lines

    def _price(self, price: float) -> str:
        """In whole coins if it is, and else with enough digits to add up."""
        text = self._amount(price)
        return text if abs(float(text.replace(",", "")) - price) <= 1e-4 * price else f"{price:,.5g}"

    def _amount(self, amount: float) -> str:
        decimals = self.config.contracts.currency_decimals
        return f"{amount:,.{min(decimals, 2) if amount >= 10 or not amount else decimals}f}"


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def work_in_words(config: Config, columns: Sequence[str] = ()) -> list[str]:
    """`columns` are those of a table that the model reads."""
    training, label = config.training, config.data.label
    described = label or config.data.file or "name" in config.model.model_fields_set
    kind = kind_of(config.model.name if described else "")
    aim = f" to predict {label}" if label else ""
    if aim and columns:
        aim += f" from {', '.join(columns)}" if len(columns) <= _MOST_COLUMNS else f" from {len(columns):,} columns"
    epochs = "once" if training.local_epochs == 1 else f"for {training.local_epochs:,} epochs"
    work = f"train it on your own examples {epochs} in batches of {training.batch_size:,}, and send back the change"
    work = f"apply it to your own examples once, and send back {kind.sums}" if kind.sums else work
    return [
        f"Together with other partners, you train {kind.words}{aim}.",
        f"In each round to which you are invited, you receive the model, {work}.",
        f"It must arrive within {duration(config.federation.round_seconds)}. A round that you miss is not paid, "
        "and costs you nothing else.",
    ]


def duration(seconds: float) -> str:
    unit, length = next((pair for pair in _UNITS if seconds % pair[1] == 0), _UNITS[-1])
    return f"{seconds / length:,.10g} {unit}{'' if seconds == length else 's'}"
