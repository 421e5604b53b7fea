"""Recipes that misbehave affect neither graphdiff nor each other."""

import os
import re
import select
import signal
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from helpers import FORKS, ROOT
from repo import Repo

from graphdiff.graph.recording import Recording
from graphdiff.record import worker_client
from graphdiff.record.job import Job, ListMembers

RECIPE = "import torch\ndef example(): return torch.nn.Linear(2, 2), torch.ones(2, 2)\n"
UNRULY = {
    "leaks": "import torch; torch.set_default_dtype(torch.float64)",
    "plain": "",
    "parses": "import argparse; argparse.ArgumentParser().parse_args()",
    "lingers": "import threading, time; threading.Thread(target=time.sleep, args=(600,)).start()",
    "exits": "import os; os._exit(0)",
    "crashes": "import ctypes; ctypes.string_at(0)",
    "killed": "import os; os.kill(os.getpid(), 9)",
    "interrupts": "raise KeyboardInterrupt",
    "floods": "import os\nfor _ in range(4): os.write(1, b'x' * 2**20)\nos._exit(3)",
    "abandons": "import os, time\nif not os.fork(): time.sleep(600)\nos._exit(4)",
    "loads": "import torch, multiprocessing; multiprocessing.set_start_method('fork')\n"
    "assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4",
    "raises": "raise AssertionError('Torch not compiled with CUDA enabled')",
}


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def configure(repo, starts):
    repo.write({f"{name}.py": f"{start}\n{RECIPE}" for name, start in starts.items()})
    repo.write({"graphdiff.toml": "".join(f'[snapshots.{name}]\nmodel = "{name}:example"\n' for name in starts)})


def test_each_recipe_has_a_process_of_its_own(repo):
    configure(repo, UNRULY)
    done = repo.run("snapshot")
    assert (done.returncode, done.stdout.count("written")) == (2, 5)
    assert done.stderr.count("graphdiff: error:") == len(UNRULY) - 5 and "Traceback" not in done.stderr
    for said in ("code -9 (Killed", "code 1: KeyboardInterrupt", "code 3: xxx", "code 4"):
        assert f"Python ended with {said}" in done.stderr
    assert ["float64" in (repo.path / f"{name}.dot").read_text() for name in ("leaks", "plain")] == [True, False]
    for said in ("exits:example: Python ended with code 0", "ended with code -11", "raises.py:1:", "needs no GPU"):
        assert said in done.stderr


def test_what_a_recipe_writes_to_descriptor_1_stays_out_of_the_snapshot(repo):
    configure(repo, {"noisy": "import os; os.write(1, b'noise')"})
    done = repo.run("snapshot", "noisy:example")
    assert (done.stdout.startswith("digraph"), done.stderr) == (True, "noise")


def test_a_hung_recipe_is_stopped_and_named_and_old_scratch_folders_are_swept(repo, tmp_path):
    configure(repo, {"hangs": "import time\ntime.sleep(600)"})
    repo.write({"../scratch/graphdiff-scratch-left/lock-taken": ""})
    done = repo.run("snapshot", GRAPHDIFF_TIMEOUT="2", TMPDIR=str(tmp_path / "scratch"))
    assert (done.returncode, "stopped after 2 s, at hangs.py:2" in done.stderr) == (2, True), done.stderr
    assert not [name for name in os.listdir(tmp_path / "scratch") if name.startswith("graphdiff")]
    assert "give a number of seconds" in repo.run("snapshot", GRAPHDIFF_TIMEOUT="soon").stderr


def test_the_hook_records_only_the_model_that_changed(repo, tmp_path):
    counted = f"import os; os.mkdir(f'{tmp_path}/{{__name__}}-{{os.getpid()}}')"
    configure(repo, {"first": counted, "second": counted})
    repo.run("snapshot")
    repo.commit({"second.py": f"{counted}  # edited\n{RECIPE}"})
    assert repo.run("snapshot", "--hook").returncode == 0
    assert [len(list(tmp_path.glob(f"{name}-*"))) for name in ("first", "second")] == [1, 2]


def test_onnx_runtime_starts_only_in_a_job_and_with_its_telemetry_off(tmp_path):
    sight = "import os, sys; sys.exit(f'loaded in {os.getpid()} with {os.environ.get(\"ORT_DISABLE_TELEMETRY\")}')"
    (tmp_path / "onnxruntime.py").write_text(sight)
    program = """if True:
        import os, graphdiff, onnx.parser
        text = '<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), "a.onnx")
        print(os.getpid())
        graphdiff.diff("a.onnx", "a.onnx", run=True)
    """
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)
    job, setting = re.search(r"loaded in (\d+) with (\w+)", done.stderr).groups()
    assert setting == "1" and int(job) != int(done.stdout)


def test_a_flood_of_output_is_cut_short(repo):
    configure(repo, {"floods": "for _ in range(4096): print('x' * 1023)"})
    done = repo.run("snapshot", "floods:example")
    assert (done.returncode, done.stderr.count("x" * 1023), done.stderr.count("is left out")) == (0, 1024, 1)


@pytest.mark.parametrize(
    ("start", "imports"),
    [
        ("import numpy; numpy.ones((512, 512)) @ numpy.ones((512, 512))", 1),  # OpenBLAS prepares for a fork
        ("torch.set_num_threads(2); torch.ones(512, 512).exp()", 4),
        ("threading.Thread(target=time.sleep, args=(600,)).start()", 4),
        ("torch.cuda.is_available()", 4 if torch.version.cuda else 1),
    ],
)
def test_a_library_is_imported_again_for_each_model_if_a_fork_would_break(repo, tmp_path, start, imports):
    zoo = f"""import os, threading, time, torch
from idle import unused
os.mkdir(f"{tmp_path}/import-{{os.getpid()}}")
{start}
def build(width):
    assert not torch.cuda._is_in_bad_fork()
    torch.ones(512, 512).exp()
    return torch.nn.Linear(2, width), torch.ones(2, 2)
"""
    config = '[snapshots.models]\nmodel = "zoo:build"\neach = { a = [1], b = [2], c = [3] }\nscenarios = false\n'
    repo.commit({"zoo.py": zoo, "idle.py": "def unused(): return 1", "graphdiff.toml": config})
    done = repo.run("snapshot", GRAPHDIFF_TIMEOUT="60")
    assert done.stdout.count("written") == 3, done.stderr
    repo.commit({"idle.py": "def unused(): return 2"})  # the cache still knows that no model ran it
    assert repo.run("snapshot", "--hook").returncode == 0
    assert len(list(tmp_path.glob("import-*"))) == imports


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(repo, tmp_path, ending):
    """The recipe and its child hold a named pipe open, so its end tells that both are gone."""
    os.mkfifo(pipe := tmp_path / "pipe")
    start = f"import os, subprocess, time\nheld = open('{pipe}', 'w')\nsubprocess.Popen(['sleep', '600'], stdout=held)"
    start += "\nprint(file=held, flush=True)" + ("\ntime.sleep(600)" if ending else "")
    configure(repo, {"starts": start})
    (scratch := tmp_path / "scratch").mkdir()
    env = {**os.environ, "TMPDIR": str(scratch)}
    command = [sys.executable, "-m", "graphdiff"] if ending else FORKS.command(env)  # a signal would miss a fork
    command.append("snapshot")
    with subprocess.Popen(command, cwd=repo.path, env=env, stderr=subprocess.PIPE, text=True) as process:
        with pipe.open() as held:
            held.readline()
            if ending:
                process.send_signal(ending)
            assert select.select([held], [], [], 60)[0] and held.read() == ""
        said = process.stderr.read()
    expected = {None: (0, ""), signal.SIGKILL: (-9, "")}.get(ending, (130, "graphdiff: interrupted\n"))
    assert (process.returncode, said) == expected
    assert not list(scratch.glob("graphdiff-*"))


@pytest.fixture
def ask(tmp_path):
    """Return a function that gets a job's answer from a worker of its own, with no command around it."""
    workers = []

    def answer(code, seconds=60, python=sys.executable):
        if not workers:
            workers.append(worker_client.Worker(python, 600, preloads_torch=False))
        (tmp_path / "lists.py").write_text(code)
        job = Job("lists:names", ".", Recording(), (), str(tmp_path), str(tmp_path), seconds, task=ListMembers())
        worker = workers[0]
        worker.start(running := worker_client.RunningJob(job, worker.new_folder(), "lists"))
        while not worker.answer(running):
            worker.wait()
        return running.answer

    yield answer
    workers[0].close()


def test_a_spawned_job_runs_this_graphdiff_and_has_no_pipe_as_its_input(ask, tmp_path, monkeypatch):
    (tmp_path / "other" / "graphdiff").mkdir(parents=True)
    (tmp_path / "other" / "graphdiff" / "__init__.py").write_text("raise SystemExit('another graphdiff')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "other"))
    monkeypatch.setattr(worker_client, "_START_METHOD", "spawn")
    code = "import os, sys, graphdiff\n"
    code += "def names(): return [graphdiff.__file__, os.path.samestat(os.fstat(0), os.stat(os.devnull)), sys.argv[1:]]"
    answer = ask(code)
    assert answer.listed == [str(ROOT / "graphdiff" / "__init__.py"), True, []], answer.fault


def test_a_worker_that_dies_or_never_begins_fails_its_job_and_is_started_again(ask, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho no such Python; exit 5")
    python.chmod(0o755)
    assert ask("", python=str(python)).fault == "Python ended with code 5: no such Python"
    python.write_text("#!/bin/sh\nkill -9 $$")
    assert ask("").fault.startswith("Python ended with code -9 (Killed")
    python.write_text("#!/bin/sh\nsleep 600")
    monkeypatch.setattr(worker_client, "_GRACE_SECONDS", 0)
    assert "stopped after 0.1 s" in ask("", seconds=0.1).fault


def test_a_scratch_folder_in_use_is_not_swept():
    with closing(worker_client.Worker("true", 0)) as first, closing(worker_client.Worker("true", 0)):
        assert os.path.isdir(first.shared_folder)


def test_a_secret_stays_out_of_the_output_even_if_it_is_printed_in_halves(repo):
    start = "import os, time\nkey = os.environ['HUB_TOKEN'].encode()\n"
    start += "os.write(1, b'got ' + key[:8]); time.sleep(0.3); os.write(1, key[8:]); os._exit(3)"
    configure(repo, {"tells": start})
    done = repo.run("snapshot", HUB_TOKEN="q7Lm2Zx9Vb4Kd8Rt")
    assert done.stderr.count("got REDACTED") == 2 and "q7Lm" not in done.stderr


def test_a_crash_in_a_library_fails_one_model_and_a_hung_import_fails_all(repo):
    zoo = "import os, torch\ndef build(width):\n    if width == 2: os._exit(7)\n"
    zoo += "    return torch.nn.Linear(2, width), torch.ones(2, 2)\n"
    config = '[snapshots.models]\nmodel = "zoo:build"\neach = { a = [1], b = [2], c = [3] }\nscenarios = false\n'
    repo.write({"zoo.py": zoo, "graphdiff.toml": config})
    done = repo.run("snapshot")
    assert (done.stdout.count("written"), done.stderr.count("Python ended with code 7")) == (2, 1), done.stderr
    repo.write({"zoo.py": "import time; time.sleep(600)"})
    assert repo.run("snapshot", GRAPHDIFF_TIMEOUT="0.5").stderr.count("stopped after 0.5 s") == 3
