"""Programs that fork, in processes of their own."""

import subprocess
import sys
import textwrap

from tests.servers import ROOT

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import ir, router, runners
from router import Client, ops

def attempt(work):
    try:
        print(work(), flush=True)
    except ir.OpstreamError as error:
        print(error, flush=True)

def in_child(*works):
    if os.fork() == 0:
        signal.alarm(40)
        for work in works:
            attempt(work)
        sys.exit()
    assert os.wait()[1] == 0

# A runner whose exp stays inside until it is told to go on.
inside, go_on = threading.Event(), threading.Event()
class Stalling(runners.NumpyRunner): ...
Stalling.kernel(ir.ExpOpIr)(lambda op, x: (inside.set(), go_on.wait(), x)[-1])
"""


def run_forking(program, *arguments):
    """The lines that a program prints, in which `in_child` forks."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run([*command, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout.splitlines()
