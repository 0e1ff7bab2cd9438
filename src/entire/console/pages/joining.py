"""A partner's way in: open the invitation, choose the table, and approve or decline what is shown."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING

from entire.console.confirmations import Confirmation
from entire.console.forms import Field, Form, format_fields, keywords
from entire.console.jobs import Job
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.visits import Answer, Go, Visit
from entire.console.workspace import Workspace
from entire.core.errors import InputError
from entire.core.files import write_whole
from entire.core.text import number
from entire.ledger.folder import HOME_INVITATION
from entire.ledger.keys import fingerprint
from entire.reporting.page import Card, Part

if TYPE_CHECKING:  # They need Flower, which an operator who only simulates may lack.
    from entire.flower.node.approving import Review
    from entire.flower.node.home import Approval, Home
    from entire.flower.plan import Invitation


def home_of(workspace: Workspace) -> "Home":
    from entire.flower.node.home import Home

    return Home(workspace.folder)


def start_node(home: "Home") -> None:
    """It goes by what is approved, and approves nothing itself."""
    job, approval, process = Job(home.folder, "node"), home.approval, home.state.process
    if approval and not (job.is_running or (process and process.is_alive)):
        options = [f"--data={approval.settings['data']}", f"--cost={approval.settings['cost_per_round']!r}"]
        job.start("join", home.folder / HOME_INVITATION, *options, "--home", home.folder, "--stay")


def welcome(visit: Visit) -> Answer:
    if isinstance(
        answer := _opening(visit, "I have been invited", "Nothing leaves this machine until you approve."), Go
    ):
        return answer
    lines = ["Set a budget, try the job on a table of your own, and then invite partners to train a model for pay."]
    return Page(
        "Welcome", [Panel("I run a programme", lines, links=[Link("Set up a programme", "/setup/tables")]), answer]
    )


def _opening(visit: Visit, title: str, line: str) -> Panel | Go:
    file = Field("file", "The invitation", "file", hint="The .json file that the operator sent you.", required=True)
    form, workspace = visit.filled(Form("open", "Open the invitation", [file], tone="plain")), visit.workspace
    if form.is_sent:
        with form.checking("file"):
            from entire.flower.node.approving import proposal_for
            from entire.flower.plan import Invitation

            with form.values()["file"].lying_in(workspace.folder) as path:
                proposal_for(home_of(workspace), Invitation.read(path))
                write_whole(workspace.opened_invitation, path.read_bytes())
            return Go("/join")
    return Panel(title, [line], forms=[form])


def current_invitation(workspace: Workspace) -> "Invitation":
    from entire.flower.plan import Invitation

    path = workspace.opened_invitation if workspace.opened_invitation.exists() else workspace.invitation
    return Invitation.read(path) if path else home_of(workspace).invitation


def join(visit: Visit) -> Answer:
    workspace, home, invitation = visit.workspace, home_of(visit.workspace), current_invitation(visit.workspace)
    if isinstance(newer := _opening(visit, "Another invitation", "Open a newer one from the same operator."), Go):
        return newer
    form = visit.filled(_form(workspace, home.approval, invitation))
    if form.is_sent:
        table, upload = form["--data"], form["upload"]
        with form.checking("upload"):
            if upload.value:  # It stays chosen if something else is wrong.
                table.value = workspace.keep(upload.value)
                table.choices = {**table.choices, table.value: table.value}
        with form.checking("--data" if table.choices else "upload"):
            given = keywords(form.values())
            if (data := given.pop("data")) is None:
                raise InputError("Choose or upload your table.")
            cost = given.pop("cost")
            if (min_price := given.pop("min_price")) is not None and min_price < 0:
                raise InputError("--min-price must be at least 0.")
            return reviewed(workspace, invitation, workspace.folder / data, float(cost), given, min_price)
    lines = [
        f"You are invited as {invitation.name} to train a model that predicts "
        f"{invitation.proposal.plan.table.data.label!r}, for pay. Your rows stay on this machine.",
        f"The server is at {invitation.address}, and the operator's key is {fingerprint(invitation.key)}.",
        "The check is made here, and sends nothing. You then see all that you would agree to.",
    ]
    title = "Your table and terms" if home.approval else "You are invited"
    return Page(title, [Panel("Check your table", lines, forms=[form]), newer])


def _form(workspace: Workspace, before: "Approval | None", invitation: "Invitation") -> Form:
    own, tables = before.settings if before else {}, {name: name for name in workspace.tables()}
    chosen = next((name for name in tables if str(workspace.folder / name) == own.get("data")), own.get("data"))
    unit = f" ({currency})" if (currency := invitation.proposal.prices.basis.currency) else ""
    fields = [
        Field("--data", "Your table", "radio", chosen, choices=tables | ({chosen: chosen} if chosen else {})),
        Field("upload", "Upload a table", "file", hint="CSV, Excel or Parquet. It is copied into your folder here."),
        Field(
            "--cost",
            f"What a round costs you{unit}",
            "number",
            own.get("cost_per_round"),
            "It picks your contract, and is never sent.",
            required=True,
        ),
        Field(
            "--min-price",
            f"Least pay for a round{unit}",
            "number",
            before and before.min_price,
            "Later terms that pay this need no new approval.",
            rare=True,
        ),
        Field(
            "--min-count",
            "Fewest rows behind a figure",
            "number",
            own.get("min_count"),
            "No figure on fewer is sent.",
            rare=True,
        ),
        Field(
            "--max-epsilon",
            "Highest ε",
            "number",
            own.get("max_epsilon"),
            "With one, you decline a plan without differential privacy.",
            rare=True,
        ),
        *format_fields("--", own),
    ]
    return Form("join", "Check it", fields)


def reviewed(
    workspace: Workspace,
    invitation: "Invitation",
    data: Path,
    cost: float,
    given: dict[str, object],
    min_price: float | None,
) -> Confirmation:
    from entire.flower.node.approving import review
    from entire.flower.node.settings import NodeSettingError

    home = home_of(workspace)
    try:
        asked = review(home, invitation, data, cost, given, min_price)
    except NodeSettingError as error:
        option = error.key.removesuffix("_per_round").replace("_", "-")
        raise InputError(f"--{option} {error.problem}") from None

    def approve() -> str:
        asked.approve(home)
        workspace.opened_invitation.unlink(missing_ok=True)
        start_node(home)
        return "Approved. Your node now works by itself, also when you close this console."

    def decline() -> str:
        workspace.opened_invitation.unlink(missing_ok=True)
        if asked.before is None:
            return "Declined. Nothing has left this machine, so tell the operator yourself."
        home.note(pending=None)
        return "Declined. Your node keeps to what you approved before."

    contract, currency = asked.disclosure.approval.contract, invitation.proposal.prices.basis.currency or ""
    notices = [
        Notice("good", f"{data.name} fits the plan."),
        *(Notice("warn", one) for one in asked.disclosure.warnings),
    ]
    if contract is None:
        notices.append(Notice("warn", "No contract covers your cost. If you approve, your node tells the server so."))
    changed = [
        Panel("What has changed", notices=[Notice("warn", f"{one[0].upper()}{one[1:]}.") for one in asked.changes])
    ]
    return Confirmation(
        "Approve the change?" if asked.changes else "Approve this?",
        "Approve",
        "/",
        approve,
        basis=lambda: (home.approval, home.state.pending, home.state.stage == "left"),
        cards=[
            Card("Pay for a round", f"{number(contract.price)} {currency}", f"it costs you {number(cost)} {currency}"),
            Card("Rounds to expect", f"{contract.level * contract.rounds:,.0f}", f"of {contract.rounds:,}"),
            Card("Expected earnings", f"{number(contract.reward)} {currency}"),
        ]
        if contract
        else [],
        panels=[*(changed if asked.changes else ()), *asked.disclosure.parts(), _code(asked)],
        notices=notices,
        pledge=f"I have read the code with the hash {asked.new_code}, and let it run." if asked.new_code else "",
        decline=decline,
    )


def _code(asked: "Review") -> Part:
    code, before = asked.disclosure.approval.proposal.plan.code, asked.before.proposal.plan.code if asked.before else {}
    if not code:
        return Part("Code", ["None of the operator's code runs here. The model is built in."])
    texts = {name: source.splitlines() for name, source in code.items()}
    differences = {
        f"What has changed in {name}": list(difflib.unified_diff(before[name].splitlines(), lines, lineterm=""))[2:]
        for name, lines in texts.items()
        if before.get(name, code[name]) != code[name]
    }
    lines = ["The model is the operator's own code, which could do whatever you can on this machine."]
    return Panel("Code", lines, texts=differences | texts, texts_open=bool(asked.new_code))
