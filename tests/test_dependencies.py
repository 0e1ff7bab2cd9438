"""Whatever the package imports, it declares, and its own imports point one way."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The only places that may import what an extra brings.
USERS_OF = {"flower": "flower|cli", "privacy": "privacy|accountant", "cluster": "studies"}


def names(requirements):
    return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}


def test_every_import_is_declared_where_it_is_used():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    distributions, undeclared = packages_distributions(), []
    for file in (ROOT / "src/entire").rglob("*.py"):
        place = file.relative_to(ROOT).as_posix()
        extras = [project["optional-dependencies"][extra] for extra, user in USERS_OF.items() if re.search(user, place)]
        declared = names(project["dependencies"]).union(*map(names, extras))
        nodes = list(ast.walk(ast.parse(file.read_text())))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        libraries = {module.partition(".")[0] for module in modules} - {"entire", *sys.stdlib_module_names}
        undeclared += [(place, name) for name in libraries if not declared & names(distributions.get(name, [name]))]
    assert undeclared == []


def test_imports_keep_to_their_layers():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "4 kept, 0 broken" in done.stdout) == (0, True), done.stdout
