"""Commands for real partners: the operator's `invite` and `serve`, and a partner's `join` and `leave`."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from entire.cli.options import (
    ConfigFile,
    DecimalMark,
    Delimiter,
    Force,
    HeaderRow,
    Json,
    Settings,
    SheetName,
    read_config,
)
from entire.cli.terminal import complain, only_json, show, show_json, warn
from entire.core.errors import InputError
from entire.core.processes import loading_modules
from entire.ledger.roster import Roster
from entire.reporting.accounts import result_document
from entire.reporting.status import home_blocks

ProgrammeFolder = Annotated[Path, Option("--out", metavar="DIR", help="The programme's folder.")]
HomeFolder = Annotated[Path, Option("--home", metavar="DIR", help="The partner's folder, for its key and receipts.")]


def invite(
    words: Annotated[list[str], Argument(metavar="[CONFIG] NAME", help="A TOML file, and the partner's name.")],
    out: ProgrammeFolder,
    to: Annotated[Path, Option(metavar="FILE", help="The invitation to write, and to send.")],
    examples: Annotated[int | None, Option(min=1, help="Vouch for up to so many rows. Its pay follows them.")] = None,
    days: Annotated[float, Option(min=0, max=366, help="Until it expires.")] = 14,
    settings: Settings = None,
    force: Force = False,
) -> None:
    """Write a partner's invitation. It works once, and replaces an earlier one."""
    from entire.flower.server import invitations
    from entire.ledger.keys import fingerprint

    if len(words) > 2 or words[-1].endswith(".toml"):
        raise InputError("Give a configuration and one name. Put a name with spaces in quotes.")
    config = read_config(config_file := Path(words[0]) if len(words) == 2 else None, settings)
    made = invitations.invite(config, words[-1], out, to, examples=examples, days=days, force=force)
    Roster(out).note_launch(config_file, settings or ())
    show(
        f"Wrote {to}, which is good until {made.expires:%Y-%m-%d %H:%M} UTC. Send it by a way that {made.name} trusts.",
        f"Your key is {fingerprint(made.key)}. The partner runs:",
        f"  entire join {to.name} --data TABLE --cost COST --home DIR",
    )


def serve(
    out: ProgrammeFolder,
    config_file: ConfigFile = None,
    settings: Settings = None,
    reference: Annotated[Path | None, Option(metavar="FILE", help="A table of your own, for the screen.")] = None,
    validation: Annotated[Path | None, Option(metavar="FILE", help="A table of your own, to select by.")] = None,
    as_json: Json = False,
) -> None:
    """Run or resume a programme with the invited partners."""
    from entire.flower.versions import prepare_flower

    config = read_config(config_file, settings)
    prepare_flower()
    with loading_modules():
        from entire.flower.server.programme import serve_programme
    _log_to_the_terminal(logging.INFO)
    Roster(out).note_launch(config_file, settings or (), {"reference": reference, "validation": validation})
    try:
        with only_json(as_json):
            result = serve_programme(config, out, reference, validation)
    except KeyboardInterrupt:
        complain("Interrupted. Every committed round is safe, and the same command goes on.")
        raise typer.Exit(130) from None
    if as_json:
        show_json(result_document(result))
    if result.stop_reason == "diverged":
        raise typer.Exit(1)


def join(
    file: Annotated[Path, Argument(metavar="FILE", help="The invitation.")],
    data: Annotated[Path, Option(metavar="TABLE", help="Your table.")],
    cost: Annotated[float, Option(min=1e-30, max=1e30, help="What a round costs you. It is never sent.")],
    home: Annotated[Path | None, Option(metavar="DIR", help="Your folder, for your key, receipts and model.")] = None,
    check: Annotated[bool, Option("--check", help="Show what joining would do, and stay offline.")] = False,
    yes: Annotated[bool, Option("--yes", help="Approve what is printed, and no later change.")] = False,
    approve_code: Annotated[
        str | None, Option(metavar="HASH", help="Let the operator's code with this hash run.")
    ] = None,
    min_price: Annotated[float | None, Option(min=0, help="Accept any later terms that pay this for a round.")] = None,
    max_epsilon: Annotated[float | None, Option(min=0, help="Accept this ε over all periods, and no more.")] = None,
    max_delta: Annotated[float | None, Option(min=0, max=0.5, help="The same for δ.")] = None,
    min_count: Annotated[int | None, Option(min=1, help="Send no figure that rests on fewer rows.")] = None,
    stay: Annotated[bool, Option("--stay", help="Wait for further periods.")] = False,
    decimal: DecimalMark = None,
    delimiter: Delimiter = None,
    encoding: Annotated[str | None, Option(help="The table's text encoding.")] = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How 03/04/2024 is meant.")] = None,
    as_json: Json = False,
) -> None:
    """Take part in a programme with your own table. Run again, it carries on. Exits 1 if it waits for your approval."""
    from entire.flower.node.home import Home
    from entire.flower.plan import Invitation
    from entire.flower.versions import prepare_flower
    from entire.ledger.keys import fingerprint

    if home is None and not check:
        raise InputError("Name a folder for your key, your receipts and the model, with --home.")
    invitation = Invitation.read(file)
    prepare_flower()
    with loading_modules():
        from entire.flower.node.approving import review
        from entire.flower.node.joining import run_node
    _log_to_the_terminal(logging.WARNING)
    own = Home(home) if home else None
    given: dict[str, Any] = {
        "decimal": decimal,
        "delimiter": delimiter,
        "encoding": encoding,
        "header_row": header_row,
        "sheet": sheet,
        "day_first": day_first,
    }
    given |= {"max_epsilon": max_epsilon, "max_delta": max_delta, "min_count": min_count}
    asked = review(own, invitation, data, cost, given, min_price)
    disclosure, plan = asked.disclosure, asked.disclosure.approval.proposal.plan

    with only_json(as_json):
        if check or not asked.is_approved:
            show(f"{invitation.name} is invited to {invitation.address}, by the key {fingerprint(invitation.key)}.")
            show(*disclosure.blocks())
            show(*(f"Changed: {change}." for change in asked.changes))
            warn(disclosure.warnings)
        if check and plan.code:
            show(f"The operator's code has the hash {plan.code_digest}:")
            show(*(line for name, source in plan.code.items() for line in (f"--- {name}", *source.splitlines())))
    if check or own is None:
        if as_json:
            show_json(disclosure.document())
        return
    may_run = asked.new_code in (None, approve_code)
    if asked.is_approved or (may_run and (yes or _agrees())):
        asked.approve(own)
    else:
        how = "To approve it, add --yes."
        if not may_run:
            how = (
                "The model is the operator's own code, which could do whatever you can on this machine. Read it in "
                f"{own.code_folder(plan)}. To let it run, add --approve-code {plan.code_digest}"
            )
        if yes or not asked.keeps_own_settings:
            raise InputError(f"Nothing was approved, and nothing has left this machine. {how}")
        complain(f"The change is not approved, so the node keeps to what you approved before. {how}")
    if (process := own.state.process) and process.is_alive:
        complain("The node of this home is running already, and goes by this approval from now on.")
        return
    ending = run_node(own, complain, stay=stay)
    if as_json:
        show_json(own.status())
    else:
        show(*home_blocks(own.status()))
    if ending in ("waiting", "unable"):
        raise typer.Exit(1)


def _agrees() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) and typer.confirm("Approve this?", err=True)


def leave(home: HomeFolder) -> None:
    """Stop taking part, and tell the server. What you have earned stays yours."""
    from entire.flower.node.home import Home
    from entire.flower.versions import prepare_flower

    prepare_flower()
    from entire.flower.node import joining

    joining.leave(Home(home))
    show("The server has been told. Your receipts stay here.", *home_blocks(Home(home).status()))


def superlink(
    port: Annotated[int, Option(min=1, max=65535, help="The SuperLink's port on 127.0.0.1, for `flwr`.")] = 18100,
    address: Annotated[str, Option(metavar="HOST:PORT", help="Where nodes reach the gate.")] = "127.0.0.1:18443",
) -> None:
    """Start Flower's SuperLink and its gate here, for a Flower app."""
    from entire.flower.versions import prepare_flower

    prepare_flower()
    from entire.flower.superlink.launch import run_link

    try:
        run_link(port, address)
    except SystemExit as ended:  # Flower has logged why.
        raise typer.Exit(1 if ended.code else 0) from None


def _log_to_the_terminal(level: int) -> None:
    """Our lines are shown plainly. Flower's and uvicorn's are of no use to whoever runs these commands."""
    for name in ("flwr", "uvicorn", "uvicorn.error", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    ours = logging.getLogger("flwr.entire")
    ours.setLevel(level)
    ours.handlers, ours.propagate = [logging.StreamHandler()], False
