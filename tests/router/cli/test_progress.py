import io
import sys

import pytest

from router.cli.progress import progress_bar


@pytest.mark.parametrize("terminal", [False, True])
def test_the_bar_is_for_a_terminal_alone(terminal, monkeypatch, capsys):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("[red]work") as progress:
        progress(1, 4)
    shown = screen.getvalue()
    assert ("[red]work" in shown and "25%" in shown) if terminal else shown == ""
    assert capsys.readouterr().out == ""
