"""Runs the `resview` command on files from their real writers.

$RESVIEW names the binary; the default is the debug build.
"""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("RESVIEW", ROOT / "target" / "debug" / "resview")).resolve()
CORPUS = ROOT.parent / "shared" / "corpus"

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the public test files in ../shared/corpus")


class Command:
    """The command, run in a directory of its own, where imports go to out.resv."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.notes = ""

    def call(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        words = [str(word) for word in (BINARY, *arguments)]
        return subprocess.run(words, cwd=self.directory, capture_output=True, encoding="utf-8", check=False)

    def run(self, *arguments: object) -> str:
        result = self.call(*arguments)
        assert result.returncode == 0, result.stderr
        self.notes += result.stderr
        return result.stdout

    def fails(self, *arguments: object) -> str:
        """The error message, after checking that no file appeared."""
        before = sorted(self.directory.iterdir())
        result = self.call(*arguments)
        assert result.returncode == 1, result
        assert sorted(self.directory.iterdir()) == before
        return result.stderr

    def load(self, *arguments: object) -> None:
        self.run("import", *arguments, "-o", "out.resv")

    def refuses(self, *arguments: object) -> str:
        return self.fails("import", *arguments, "-o", "out.resv")

    def export(self, name: str, *arguments: object) -> Path:
        self.run("export", "out.resv", "-o", name, *arguments)
        return self.directory / name

    def rows(self) -> list[dict[str, Any]]:
        lines = self.run("head", "out.resv", "-n", 10**9, "--json").split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows()]

    def info(self) -> Any:
        return json.loads(self.run("info", "out.resv", "--json"))

    def types(self) -> dict[str, str]:
        return {column["name"]: column["type"] for column in self.info()["columns"]}


@pytest.fixture
def resview(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Command:
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path)
