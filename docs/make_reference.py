"""Writes the commands and the settings into reference.md, from the code."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from entire.cli.app import command_group
from entire.config.schema import Config, section_of
from entire.config.section import Section, Traits

PAGE = Path(__file__).with_name("reference.md")
_MARKS = {"on resuming": "†", "between periods": "", "never": "‡"}


def commands() -> Iterator[str]:
    yield "| command | does | options |\n|---|---|---|"
    for name, command in command_group().commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = [each.human_readable_name for each in arguments]
        options = [(each.opts[0], *each.secondary_opts) for each in command.params if each not in arguments]
        flags = " ".join(f"`{'/'.join(spellings)}`" for spellings in options)
        summary = " ".join(command.help.split("\n\n")[0].split())
        yield f"| `{' '.join([name, *usage])}` | {summary} | {flags} |"


def settings(section: type[Section] = Config, prefix: str = "") -> Iterator[str]:
    inner = {name: section_of(field) for name, field in section.model_fields.items() if not prefix}
    yield "| key | default | meaning |\n|---|---|---|"
    for name, field in section.model_fields.items():
        if inner.get(name):
            continue
        is_plain = isinstance(field.default, str | int | float)
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`" if is_plain else ""
        choices = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
        others = ", ".join(f'`"{value}"`' for kind in choices for value in get_args(kind) if value != field.default)
        meaning = field.description + (f" {'Or' if default else 'One of'} {others}." if others else "")
        yield f"| `{name}`{_MARKS[Traits.of(field).changes]} | {default} | {meaning} |"
    for name, kind in inner.items():
        if kind:
            yield f"\n### {name}\n\n{kind.__doc__}\n"
            yield from settings(kind, name)


def up_to_date(page: str) -> str:
    for part in (commands, settings):
        start, end = f"<!-- {part.__name__} -->\n", "<!-- end -->"
        before, after = re.split(f"{start}.*?{end}", page, maxsplit=1, flags=re.DOTALL)
        page = before + start + "\n".join(part()) + f"\n{end}" + after
    return page


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
