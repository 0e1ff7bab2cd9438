import re

import pytest
import typer

from entire.cli.app import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_each_argument_once_and_shows_no_escapes(cli, name):
    text = cli(name, "--help").out
    explained = re.findall(r"^  [\[A-Z][A-Z\]\.]+ +[A-Z][a-z ]", text, re.MULTILINE)
    assert len(explained) == sum(one.param_type_name == "argument" for one in COMMANDS[name].params)
    assert "\\" not in text


def test_no_summary_is_cut_short(cli):
    assert "..." not in cli("--help").out.partition("Commands:")[2]
