"""The list of commands. Only the one that is called is imported, and it imports what is slow only when it needs it."""

import importlib
from collections.abc import Sequence
from typing import Annotated, Any, get_args, get_type_hints

import typer
from typer.core import TyperArgument, TyperCommand

import entire
from entire.core.errors import InputError

COMMANDS = (
    "console.console",
    "runs.init",
    "menus.estimate",
    "plans.plan",
    "menus.design",
    "menus.audit",
    "offers.offer",
    "runs.run",
    "runs.resume",
    "runs.stop",
    "runs.extend",
    "partners.invite",
    "partners.serve",
    "partners.join",
    "partners.leave",
    "partners.superlink",
    "statements.status",
    "predictions.predict",
    "predictions.export",
    "statements.statement",
    "values.value",
    "books.pay",
    "books.verify",
    "books.spot_check",
    "books.replay",
    "books.rule",
    "studies.compare",
    "studies.reproduce",
)
_UsageError: Any = typer.BadParameter.__base__  # Click's class, which Typer does not export.


class _Command(TyperCommand):
    """Typer 0.20, the last that Flower allows, loses arguments' help under Click 8.5 and escapes brackets for Rich."""

    def get_help(self, ctx: Any) -> str:
        hints = get_type_hints(self.callback, include_extras=True)
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                parameter.help = get_args(hints[str(parameter.name)])[1].help
        return super().get_help(ctx).replace("\\[", "[")

    def format_arguments(self, ctx: Any, formatter: Any) -> None:
        """Typer lists them already."""


def _show_version(wanted: bool) -> None:
    if wanted:
        print(entire.__version__)
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def command_group(arguments: Sequence[str] = ()) -> Any:
    """With the command that the arguments begin with, or else with all."""
    app = typer.Typer(
        help="Pay federated-learning clients: honest contracts, an unbiased model and an exact ledger.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
    )
    places = [command.split(".") for command in COMMANDS]
    for module, name in [place for place in places if place[1].replace("_", "-") in arguments[:1]] or places:
        app.command(cls=_Command)(getattr(importlib.import_module(f"entire.cli.{module}"), name))
    return typer.main.get_command(app)


def dispatch(group: Any, arguments: list[str]) -> int:
    """Run a command and give its exit code. Calling the `group` would end silently on Ctrl-C or a closed pipe."""
    bare = not arguments
    try:
        with group.make_context("entire", arguments) as context:
            group.invoke(context)
    except typer.Exit as ended:
        return ended.exit_code
    except _UsageError as error:
        if bare:
            error.show()  # The help.
            return int(error.exit_code)
        command = error.ctx.command_path if error.ctx else "entire"
        raise InputError(f"{error.format_message()} See `{command} --help`.") from None
    return 0
