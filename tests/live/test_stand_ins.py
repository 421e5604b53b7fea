"""Code that was written for another machine is judged on this one, and the report says what stood in."""

import textwrap

import pytest
from repo import Repo

MODEL = """import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
{top}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 48)
        {built}
    def forward(self, x):
        y = self.fc(x)
        {forward}
        return y
def example():
    return Net(), torch.randn(2, 8, 4)
"""
HEADS = "q, k, v = y.unflatten(-1, (6, 8)).chunk(3, 2); "
FLASH = {
    "top": "from flash_attn import flash_attn_func",
    "forward": HEADS + "y = flash_attn_func(q, k, v, causal=True)",
}
PLAIN = (
    HEADS
    + "y = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v)), is_causal=True).transpose(1, 2)"
)
IDLE_PACKAGES = """
    import absent_plots.pyplot as plt, absent_types
    from absent_log import logger
    from absent_trainer import Callback, command
    plt.style.use("dark")
    plt.title = "loss: " + plt.title
    from torch.utils.tensorboard import SummaryWriter
    import torch.utils.tensorboard.summary
    assert torch.ones(1)
    class Saver(Callback, every=3): ...
    @command(name="train")
    def main(x: absent_types.Float[torch.Tensor, "b n"] | None): ...
    try:
        import absent_plots
        raise SystemExit("the fallback was lost")
    except ImportError:
        pass
    try:
        import absent_needed
    except ImportError:
        raise RuntimeError("install it")
"""
GPU = """
    assert torch.cuda.is_available()
    torch.cuda.set_device(0)
    with torch.device("cuda"):
        SHIFT = torch.ones(48) + torch.cuda.FloatTensor([1]) + torch.zeros(1).type("torch.cuda.FloatTensor")
"""


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def model(top="", built="", forward=""):
    return MODEL.format(top=textwrap.dedent(top), built=built, forward=forward)


def checked(repo, old, new):
    repo.commit({"model.py": model(**old), ".gitignore": "__pycache__"})
    repo.write({"model.py": model(**new)})
    done = repo.run("check", "--model", "model:example", CUDA_VISIBLE_DEVICES="")
    print(done.stdout, done.stderr)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def test_the_cpu_stands_in_for_a_gpu(repo):
    code = {"top": GPU, "built": "self.cuda().to(0)"}
    forward = "assert y.is_cuda; y = y.to(torch.device('cuda:0')) {} SHIFT * torch.arange(48, device='cuda')"
    status, said = checked(repo, {**code, "forward": forward.format("+")}, {**code, "forward": forward.format("-")})
    assert status == 1 and "results-changed" in said and "the CPU for cuda" in said


def test_a_path_for_the_cpu_needs_no_stand_in(repo):
    code = {"built": "self.to('cuda' if torch.cuda.is_available() else 'cpu')"}
    status, said = checked(repo, code, {**code, "forward": "y = y.relu()"})
    assert status == 1 and "Stand-ins" not in said


def test_flash_attention_that_is_rightly_replaced_is_the_same(repo):
    status, said = checked(repo, FLASH, {"forward": PLAIN})
    assert status == 0 and "Same results" in said and "plain attention for flash_attn" in said


GUARDED = """
    try:
        from flash_attn import flash_attn_func
        HAS_FLASH = True
    except ImportError:
        HAS_FLASH = False
"""


def test_flash_attention_behind_try_stands_in_where_there_is_no_fallback(repo):
    demanding = "assert y.device.type == 'cuda'\n        assert HAS_FLASH\n        " + FLASH["forward"]
    status, said = checked(repo, {"top": GUARDED, "forward": demanding}, {"forward": PLAIN})
    assert status == 0 and "Same results" in said and "the CPU for cuda, plain attention for flash_attn" in said


def test_a_broken_fallback_is_not_hidden_by_a_stand_in(repo):
    repo.write({"model.py": model(GUARDED, forward="y = y if HAS_FLASH else y.view(5)")})
    done = repo.run("snapshot", "model:example")
    assert done.returncode == 2 and "invalid for input" in done.stderr


def test_xformers_without_its_mask_is_no_longer_causal(repo):
    call = HEADS + "y = xops.memory_efficient_attention(q, k, v)"
    status, said = checked(repo, FLASH, {"top": "import xformers.ops as xops", "forward": call})
    assert status == 1 and "causality-lost" in said and "plain attention for xformers" in said


def test_packages_that_the_model_does_not_need_are_inert(repo):
    code = {"top": IDLE_PACKAGES, "built": "logger.info('built')"}
    status, said = checked(repo, code, {**code, "forward": "y = y.relu()"})
    assert status == 1 and "results-changed" in said
    assert "Not installed, and not needed by the model: absent_log, absent_needed," in said


@pytest.mark.parametrize(
    "use",
    [
        {"forward": "fast_ops.scale_(y)"},
        {"forward": "y = y * fast_ops.SCALE"},
        {"top": "import fast_ops\nC = fast_ops.Config(); C.scale = 2; S = C.scale + 1", "forward": "y = y * S"},
        {"forward": "y = F.linear(y, fast_ops.table())"},
        {"forward": "if self.training and fast_ops.IS_NOISY: y = -y"},
        {"built": "self.norm = fast_ops.Norm(48)", "forward": "y = self.norm(y)"},
        {"top": "import fast_ops\nclass Norm(fast_ops.Norm): ...", "built": "self.norm = Norm()"},
    ],
)
def test_a_package_that_the_model_needs_is_named(repo, use):
    repo.write({"model.py": model(**{"top": "import fast_ops", **use})})
    done = repo.run("snapshot", "model:example")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "model.py:" in done.stderr and "fast_ops cannot be imported here" in done.stderr


def test_a_deleted_module_of_the_project_gets_no_stand_in(repo):
    repo.commit({"model.py": model("import patches"), "patches.py": "", ".gitignore": "__pycache__"})
    repo.commit({"patches.py": None})
    done = repo.run("check", "--model", "model:example", "--base", "HEAD~")
    assert done.returncode == 2 and "No module named 'patches'" in done.stdout + done.stderr


def test_a_world_of_one_rank_runs_the_code_around_a_collective(repo):
    gathered = "parts = [torch.empty_like(y) for _ in range(dist.get_world_size())]; dist.all_gather(parts, y)"
    top = "import os; os.environ['LOCAL_RANK']; dist.init_process_group('nccl')"
    old, new = ({"top": top, "forward": f"{gathered}; y = torch.cat(parts).{act}()"} for act in ("relu", "tanh"))
    status, said = checked(repo, old, new)
    assert status == 1 and "results-changed" in said and "one rank" in said


@pytest.mark.parametrize("edited", ["", "dist.all_reduce(y, dist.ReduceOp.AVG)"])
def test_an_edit_to_a_collective_is_not_called_the_same(repo, edited):
    status, said = checked(repo, {"forward": "dist.all_reduce(y)"}, {"forward": edited})
    assert status == 1 and "all_reduce" in said and "only across several ranks" in said
