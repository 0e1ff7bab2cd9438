import re

import pytest

from entire.cli.app import command_group

COMMANDS = command_group().commands


def test_the_help_lists_every_command(cli):
    listed = re.findall(r"^  ([a-z-]+) ", cli("--help").out.partition("Commands:")[2], re.MULTILINE)
    assert listed == list(COMMANDS)
    assert {"run", "pay", "statement"} <= set(listed)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_each_argument_once_and_shows_no_escapes(cli, name):
    text = cli(name, "--help").out
    explained = re.findall(r"^  [\[A-Z][A-Z\]\.]+(?: NAME)? +[A-Z][a-z ]", text, re.MULTILINE)
    assert len(explained) == sum(one.param_type_name == "argument" for one in COMMANDS[name].params)
    options = [flag for one in COMMANDS[name].params for flag in one.opts if flag.startswith("--")]
    assert options
    assert [flag for flag in options if not re.search(rf"^  {flag}\b.*\s+[A-Z]", text, re.MULTILINE)] == []
    assert "\\" not in text


def test_no_summary_is_cut_short(cli):
    summaries = cli("--help").out.partition("Commands:")[2]
    assert ("Show who is owed what." in summaries, "..." in summaries) == (True, False)
