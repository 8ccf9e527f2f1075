"""Print the dependencies in pyproject.toml that have a floor."""

import tomllib
from pathlib import Path

for dependency in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    if ">=" in dependency.partition(";")[0]:
        print(dependency)
