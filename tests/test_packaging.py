"""pyproject.toml, beside the code that it describes."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.rig.processes import CHECKOUT

PYPROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def project_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported():
    for path in [*CHECKOUT.glob("sr_poll/**/*.py"), *CHECKOUT.glob("plugins/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_every_library_that_we_import_is_declared():
    project, providers = PYPROJECT["project"], packages_distributions()
    extras = [each for name, extra in project["optional-dependencies"].items() if name != "dev" for each in extra]
    declared = set(map(project_name, project["dependencies"] + extras))
    libraries = {name.partition(".")[0] for name in imported()} - sys.stdlib_module_names
    libraries -= {"sr_poll", "sr_poll_plugins"}
    assert "paramiko" in libraries
    assert [name for name in libraries if not declared & set(map(project_name, providers.get(name, [name])))] == []
