"""An old revision's code and the user's files, with the kernel's help and without."""

import os
import textwrap

import pytest
import torch
from repo import Repo
from safetensors.torch import save

from graphdiff.git.checkout import check_out
from graphdiff.git.repository import Repository
from graphdiff.git.trees import of_commit

MODEL = """
import torch

def example():
    return torch.nn.Linear(4, WIDTH), torch.ones(2, 4)
"""
PLAIN = "WIDTH = 8" + MODEL
WRITES = """
import ctypes, os, pathlib, shutil, subprocess, safetensors.torch, torch
libc = ctypes.CDLL(None)
WRITES = [
    lambda path: safetensors.torch.save_file({}, path),
    lambda path: torch.save({}, pathlib.Path(path).resolve()),
    lambda path: libc.truncate(path.encode(), 0),
    lambda path: open(os.path.realpath(path), "a").write("more"),
    lambda path: os.chmod(path, 0o600),
    lambda path: (os.link(os.path.realpath(path), "hard"), os.truncate("hard", 0), os.remove("hard")),
    lambda path: subprocess.run(["sh", "-c", 'echo > "$0"', path]),
    lambda path: open(path + ".new", "w"),
    lambda path: os.rename(os.path.realpath(path), "moved"),
    lambda path: libc.unlink(os.path.realpath(path).encode()),
    lambda path: shutil.rmtree(os.path.realpath(os.path.dirname(path) or "none")),
]
for write in WRITES:
    for path in PATHS:
        try:
            write(path)
        except Exception:
            pass
"""


@pytest.fixture(params=["kernel", "portable"])
def repo(request, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDIFF_PORTABLE", "1" if request.param == "portable" else "")
    repo = Repo(tmp_path / "repo")
    repo.write({".gitignore": "runs\ndata\n*.ckpt\n"})
    return repo


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "graphdiff-cache" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mode) for path in files}


def stored(width):
    return save({"width": torch.tensor(width)})


def diff(repo, *arguments, **environment):
    done = repo.run("diff", "--model", "model:example", *arguments, **environment)
    return done.returncode, done.stdout + done.stderr


def test_no_write_gets_out_by_any_way(repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit({".gitignore": "*.ckpt", "tracked": "mine"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.path), "sub")
    links = {"far": tmp_path / "far", "up": "../far", "back": repo.path / "notes", "dotgit": repo.path / ".git"}
    links |= {"runs/nested": tmp_path / "far", "data": tmp_path / "far", "chain": "far"}
    files = ["runs/best/a", "top.ckpt", "sub/a.ckpt", "notes/a", "../far/a"]
    repo.write(dict.fromkeys(files, "mine") | {"large": bytes(5 << 20)})
    for name, target in links.items():
        os.symlink(target, repo.path / name)
    paths = [*files[:-1], "large", "sub/tracked", "untracked", ".git/HEAD", "dotgit/HEAD"]
    paths += [f"{name}/a" for name in links]
    repo.commit({"model.py": f"PATHS = {paths}{WRITES}{PLAIN}"})
    repo.write({"model.py": PLAIN, "untracked": "mine"})
    before = files_under(tmp_path)
    code, text = diff(repo)
    assert (code, files_under(tmp_path) == before) == (0, True), text


def test_a_revision_that_saves_a_checkpoint_runs_on_copies(repo):
    saves = "import safetensors.torch\nsafetensors.torch.save_file({}, 'runs/best/model.safetensors')\n"
    repo.commit({"model.py": saves + PLAIN, "runs/best/model.safetensors": "trained"})
    saves_as_it_runs = """
class Net(torch.nn.Linear):
    def forward(self, x):
        torch.save({}, "runs/best/model.safetensors")
        return super().forward(x)
"""
    repo.stage({"model.py": f"WIDTH = 9{MODEL.replace('torch.nn.Linear', 'Net')}{saves_as_it_runs}"})
    before = files_under(repo.path / "runs")
    done = repo.run("check", "--staged", "--model", "model:example")
    assert (done.returncode, "checkpoint-break" in done.stdout) == (1, True), done.stdout + done.stderr
    assert files_under(repo.path / "runs") == before


def test_a_revision_reads_ignored_files_in_every_way(repo, tmp_path):
    reads = textwrap.dedent("""
        import glob, os, pathlib, sys, safetensors.torch
        sys.path.append("runs/code")
        import generated
        found = [len(os.listdir("data/set")), len(glob.glob("data/**/*.txt", recursive=True)), generated.ONE]
        found += [len(list(pathlib.Path("data").rglob("*.txt"))), int(open("far/one").read())]
        found.append(safetensors.torch.load_file(os.path.join("runs", "w" + ".safetensors"))["width"].item())
        WIDTH = sum(found)""")
    os.symlink("../far", repo.path / "far")
    repo.write({"data/set/a.txt": "", "data/set/b.txt": "", "runs/code/generated.py": "ONE = 1", "../far/one": "1"})
    repo.commit({"model.py": reads + MODEL, "runs/w.safetensors": stored(5)})
    repo.write({"model.py": "WIDTH = 13" + MODEL})
    code, text = diff(repo)
    assert code == 0, text


def test_a_revision_writes_where_programs_do(repo, tmp_path):
    writes = textwrap.dedent(f"""
        import multiprocessing, os, tempfile
        for folder in (None, ".", os.path.expanduser("~/.cache"), "/dev/shm", {str(tmp_path)!r}):
            tempfile.NamedTemporaryFile(dir=folder).close()
        multiprocessing.Lock()
        """)
    repo.commit({"model.py": writes + PLAIN, "../.cache/hub": ""})
    repo.write({"model.py": PLAIN})
    code, text = diff(repo, HOME=str(tmp_path))
    assert code == 0, text


def test_a_folder_that_only_another_program_reads_can_be_shared(repo):
    reads = "import subprocess\nWIDTH = int(subprocess.check_output(['cat', 'width'], cwd='data'))\n"
    repo.commit({"model.py": reads + "open('data/log', 'w')" + MODEL, "data/width": "8"})
    repo.write({"model.py": PLAIN})
    code, text = diff(repo)
    assert (code, 'shared-paths = ["data"]' in text, (repo.path / "data/log").exists()) == (2, True, False), text
    repo.write({"graphdiff.toml": 'shared-paths = ["data"]'})
    code, text = diff(repo)
    assert (code, (repo.path / "data/log").exists()) == (0, True), text


def test_the_cache_follows_a_file_that_only_compiled_code_opens(repo):
    reads = "import os, safetensors.torch\nWIDTH = safetensors.torch.load_file(os.environ['STATS'])['width'].item()"
    repo.commit({"model.py": reads + MODEL, "runs/stats": stored(8)})
    assert diff(repo, STATS="runs/stats")[0] == 0
    is_cached = "from the cache: HEAD, working tree" in diff(repo, STATS="runs/stats", GRAPHDIFF_DEBUG="1")[1]
    assert is_cached == (not os.environ["GRAPHDIFF_PORTABLE"])
    repo.write({"model.py": reads + MODEL + "# A comment.\n", "runs/stats": stored(9)})
    code, text = diff(repo, STATS="runs/stats")
    assert code == 0, text


@pytest.mark.parametrize(
    "call", ["from_file(name, size=1, dtype=torch.uint8)", "UntypedStorage.from_file(name, False, 1)"]
)
def test_the_cache_follows_a_file_that_torch_maps(repo, call):
    code = f"import torch\nname = 'runs/' + 'width'\nWIDTH = int(torch.{call}[0]){MODEL}"
    repo.commit({"model.py": code, "runs/width": b"\x08"})
    repo.write({"model.py": PLAIN})
    assert diff(repo)[0] == 0
    repo.write({"runs/width": b"\x09"})
    assert diff(repo)[0] == 1


@pytest.mark.parametrize("may_link", [True, False])
def test_a_data_set_is_neither_copied_nor_linked_file_by_file(tmp_path, may_link):
    repo = Repo(tmp_path / "repo")
    data = {f"{folder}/{number}.jpg": "" for folder in ("whole", "mixed") for number in range(1001)}
    repo.commit({".gitignore": "*.jpg", "mixed/README": "", **data})
    checkout = check_out(of_commit(Repository(str(repo.path)), "HEAD", "HEAD"), str(tmp_path / "old"), [], may_link)
    made = {path.name for path in (tmp_path / "old").iterdir()} | set(os.listdir(tmp_path / "old" / "mixed"))
    assert made - {".git", ".gitignore", "mixed", "README"} == ({"whole"} if may_link else set())
    assert "mixed/7.jpg" in checkout.left_out
