"""Prints pip constraints that hold every requirement in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def floors(requirements):
    matches = (re.match(r"([\w.-]+).*?>=\s*([\w.]+)", each) for each in requirements)
    return [f"{match[1]}=={match[2]}" for match in matches if match]


if __name__ == "__main__":
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        print(*floors(group), sep="\n")
