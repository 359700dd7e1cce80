"""Prints, as constraints for pip, the lowest version of each dependency that pyproject.toml allows."""

import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]

if __name__ == "__main__":
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    print(*sorted({need.replace(">=", "==") for group in groups for need in group if ">=" in need}), sep="\n")
