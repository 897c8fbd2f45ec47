"""Runs the command in this process, in an empty folder, at 80 columns."""

import json
import shlex

import pytest
from click.testing import CliRunner

from dtypes_cli import main


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


class Shell:
    def run(self, line, stdin=None):
        words = shlex.split(line) if isinstance(line, str) else line
        return CliRunner().invoke(main, words, input=stdin, catch_exceptions=False)

    def text(self, line, stdin=None, status=0):
        """What a command prints, which must fit a terminal and hold nothing that one obeys."""
        result = self.run(line, stdin)
        assert result.exit_code == status, result.output
        assert all(len(row) <= 80 and row.isprintable() for row in result.stdout.split("\n"))
        return result.stdout

    def rows(self, line, stdin=None, status=0):
        """The words of each line that a command prints."""
        return [row.split() for row in self.text(line, stdin, status).splitlines()]

    def prose(self, line, stdin=None, status=0):
        """What a command prints, without its line breaks."""
        return " ".join(self.text(line, stdin, status).split())

    def json(self, line, stdin=None, status=0):
        result = self.run(f"{line} --json", stdin)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout, parse_constant=_not_json)

    def error(self, line, stdin=None):
        """The message of a command that must fail in a line or two, and print nothing else."""
        result = self.run(line, stdin)
        lines = result.stderr.strip().split("\n")
        assert result.exit_code != 0, result.output
        assert result.stdout == ""
        assert len(lines) <= 2
        assert all(map(str.isprintable, lines))
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("dtypes_cli._progress._SECONDS_BETWEEN_LINES", float("inf"))
    return Shell()
