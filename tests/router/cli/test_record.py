"""`opstream record`, on real scripts in processes of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ir
import router

MODEL = """
import sys
import torch

torch.manual_seed(0)
model, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()), torch.randn(8, 64)
optimizer = torch.optim.AdamW(model.parameters())

def step():
    optimizer.zero_grad()
    (loss := model(x).square().mean()).backward()
    optimizer.step()
    return loss.item()
"""


def start(*arguments, recorded=True, **options):
    command = [sys.executable, *["-P", "-m", "router", "record"] * recorded, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def run(*arguments, **options):
    with start(*arguments, **options) as process:
        return *process.communicate(timeout=300), process.returncode


def steps(path, **options):
    return [value.numpy().item() for name, value in ir.load(path, **options).expected.items() if "output" in name]


def test_the_script_keeps_its_arguments_environment_output_and_status(folder):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('my own sitecustomize')")
    Path("train.py").write_text(f"""
import os, sys
print(sys.argv, sys.path, __name__, __file__, "numpy" in sys.modules, os.environ["PYTHONPATH"], len(os.environ))
import torch
print("torch._dynamo" in sys.modules)
{MODEL}
os.chdir("site")
print(step(), step())
{{}}["missing"]
""")
    paths = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    arguments = ("train.py", "--output", "mine", "-m", "--help", "--", "a b")
    plain, found = (run(*arguments, recorded=is_on, env=os.environ | {"PYTHONPATH": paths}) for is_on in (False, True))
    assert (found[0].endswith(plain[0]), *found[1:]) == (True, plain[1], 1)
    assert "KeyError" in found[1]
    assert steps("train.ops") == list(map(float, plain[0].split()[-2:]))

    graph = ir.load("train.ops")
    assert graph.ops[0].origin.scope == "0", "building the model was recorded"
    assert "0.weight" in graph.expected
    assert router.check(graph) == {}


def test_a_module_with_our_packages_names_gets_its_own_and_its_threads_are_recorded():
    for name in ("router", "ir", "late/runners"):
        Path(name).mkdir(parents=True)
        Path(name, "__init__.py").write_text(f"import torch\nNAME = 'my {name}'")
    Path("router/__main__.py").write_text(f"""
import router, threading
{MODEL}
step()
import ir
sys.path.insert(0, "late")
import runners
thread = threading.Thread(target=step)
thread.start()
thread.join()
idle = threading.Event()
threading.Thread(target=lambda: (torch.nn.Identity()(x), idle.set(), threading.Event().wait()), daemon=True).start()
idle.wait()
with torch.autocast("cpu"):
    torch.linalg.qr(model(x))
print(router.NAME, ir.NAME, runners.NAME, [name for name in sys.modules if name.startswith(("ir.", "runners."))])
sys.exit(7)
""")
    assert run("--output", "run.ops", "--values", "all", "-m", "router") == (
        "my router my ir my late/runners []\n",
        "",
        7,
    )
    graph = ir.load("run.ops")
    assert (len(steps("run.ops")), graph.ops[-1].name, graph.ops[-1].origin.step) == (2, "aten.linalg_qr", 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_leaves_a_whole_file_and_a_kill_one_to_recover(number):
    Path("train.py").write_text(f"{MODEL}\nwhile True:\n    print(step(), flush=True)")
    with start("train.py", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        losses = [float(process.stdout.readline()) for _ in range(5)]
        process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode == -number
    if number == signal.SIGKILL:
        with pytest.raises(ir.FormatError, match="--recover"):
            ir.load("train.ops")
    assert steps("train.ops", recover=number == signal.SIGKILL)[:5] == losses


@pytest.mark.parametrize(
    ("options", "limit", "cause"),
    [(["--max-size", "200K"], -1, "it has reached its maximum size, 200.00 KiB"), ([], 200 << 10, "File too large")],
)
def test_without_room_it_stops_and_the_program_goes_on(options, limit, cause):
    limited = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    compiled = "step = torch.compile(step)"
    Path("train.py").write_text(f"{MODEL}\n{limited}\n{compiled}\nprint(len([step() for _ in range(30)]))")
    out, err, status = run(*options, "train.py")
    assert (out, status, err.count("\n")) == ("30\n", 0, 1)
    assert f"train.ops has stopped: {cause}" in err
    assert 2 < len(steps("train.ops")) < 30


@pytest.mark.parametrize(("text", "cause"), [("", "never imported PyTorch"), ("import torch", "never called a torch")])
def test_it_says_why_nothing_was_recorded(text, cause):
    Path("dense.py").write_text(text)
    _, err, status = run("dense.py")
    assert (status, cause in err, ir.load("dense.ops").ops) == (0, True, ())


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--output", "dense.ops", "missing.py"], "missing.py does not exist"),
        (["python", "train.py"], "leave out python, as in: opstream record train.py"),
        (["/usr/bin/python3.12", "train.py"], "leave out /usr/bin/python3.12,"),
        (["--output", "x.npy", "x.npy"], "it is the file being read"),
        (["--output", "absent/run.ops", "x.npy"], "can't write"),
    ],
)
def test_bad_input_is_refused_before_anything_is_lost(opstream, arguments, problem):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert problem in opstream("record", *arguments, status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
