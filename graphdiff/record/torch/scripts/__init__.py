"""A script as a recipe: run it as `__main__` until its model's first call, and take that model and input."""

import contextlib
import inspect
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from graphdiff.errors import GraphdiffError
from graphdiff.graph.recording import Recording
from graphdiff.graph.target import Target
from graphdiff.record.reach.coverage import Coverage
from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.scripts.batch import with_small_batch
from graphdiff.record.torch.scripts.first_call import Call, CallWatcher, Stopped
from graphdiff.record.torch.tracing.forward import Arguments

# Each turns an experiment tracker off, or keeps it in the scratch copy. A plot opens no window.
_VARIABLES = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "MLFLOW_TRACKING_URI": "mlruns",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MPLBACKEND": "Agg",
}


class Script:
    """Call it as a recipe. It changes the process for good, so only the worker's jobs do that."""

    def __init__(self, target: Target) -> None:
        self._target, self._file = target, os.path.abspath(target.module)
        self._batch_sizes: list[int] = []  # of the data loaders that it read from
        self._call: Call | None = None
        self.other_models: list[str] = []  # the names of their classes, if it trains more than one
        self.other_classes: tuple[type, ...] = ()  # all that only those use

    def __call__(self, coverage: Coverage | None = None) -> Any:
        """Return the model, and a pair of its arguments by position and by name.

        Only the modules' own code is covered, so that an edit of the training loop is no change.
        """
        watcher = CallWatcher(coverage.watching if coverage else contextlib.nullcontext)
        try:
            with contextlib.chdir(os.curdir), self._in_one_process(), watcher.watching():
                self._run()
        except (Stopped, Exception, SystemExit) as error:  # after the stop, its own handlers may raise anything
            has_ended_well = isinstance(error, SystemExit) and not error.code
            if not watcher.found and not has_ended_well:
                raise
        call = watcher.found or watcher.first_frozen
        if not call:
            raise GraphdiffError(f"it ended without calling a torch.nn.Module that has weights; {self._advice()}")
        self._call = call
        if coverage:
            self._leave_out(watcher.trained_besides(call.module), call.module, coverage)
        return call.entry, (call.args, call.kwargs)

    def example(self, arguments: Arguments, how: Recording) -> tuple[Any, dict[str, Any] | None]:
        """Return the inputs with a small batch, and the keyword arguments if the inputs cannot hold them."""
        assert self._call
        call = self._call._replace(args=arguments[0], kwargs=arguments[1])
        return with_small_batch(call, self._batch_sizes, how).as_inputs()

    def _leave_out(self, others: list[torch.nn.Module], model: torch.nn.Module, coverage: Coverage) -> None:
        """Count the code of other models as not run, so that an edit of it is listed. No run checks what it built."""
        own = {kind for each in model.modules() for kind in type(each).__mro__}
        kinds = (kind for other in others for each in other.modules() for kind in type(each).__mro__)
        self.other_models = list(dict.fromkeys(type(other).__name__ for other in others))
        self.other_classes = tuple(dict.fromkeys(kind for kind in kinds if kind not in own))
        for kind in self.other_classes:
            for method in filter(inspect.isfunction, vars(kind).values()):
                coverage.entered.pop(id(inspect.unwrap(method).__code__), None)

    def _run(self) -> None:
        main = ModuleType("__main__")
        main.__file__ = self._file
        sys.modules["__main__"] = main  # runpy would take it away again, and the model's classes live there
        sys.argv[:] = [self._target.module, *self._target.arguments()[0]]
        sys.path.insert(0, os.path.dirname(self._file))
        os.environ.update(_VARIABLES)
        exec(compile(Path(self._file).read_bytes(), self._file, "exec", dont_inherit=True), vars(main))

    @contextlib.contextmanager
    def _in_one_process(self) -> Iterator[None]:
        """Meanwhile data is loaded, and the first rank runs, in this process, and nothing is compiled."""
        real_iter, real_compile, real_script = DataLoader.__iter__, torch.compile, torch.jit.script
        seed = torch.initial_seed()

        def iterate(loader: DataLoader[Any]) -> Any:
            loader.num_workers, loader.timeout, loader.pin_memory = 0, 0, False
            if size := loader.batch_size or getattr(loader.batch_sampler, "batch_size", None):
                self._batch_sizes.append(size)
            torch.manual_seed(seed)  # the batch must not depend on how many weights were drawn before it
            return real_iter(loader)

        def compile_eagerly(*args: Any, **kwargs: Any) -> Any:
            torch.compiler.set_stance("force_eager")
            return real_compile(*args, **kwargs)

        def script(given: Any, *args: Any, **kwargs: Any) -> Any:
            return given if isinstance(given, torch.nn.Module) else real_script(given, *args, **kwargs)

        def spawn(fn: Callable[..., Any], args: tuple[Any, ...] = (), *_: Any, **__: Any) -> None:
            fn(0, *args)

        def join_ranks(*_: Any, **__: Any) -> None:
            """Never wait for other ranks. This raises until a world of one rank stands in."""
            torch.distributed.get_rank()

        with (
            patched(torch.distributed, "init_process_group", join_ranks),
            patched(DataLoader, "__iter__", iterate),
            patched(torch, "compile", compile_eagerly),
            patched(torch.jit, "script", script),
            patched(torch.multiprocessing, "spawn", spawn),
            patched(torch.multiprocessing, "start_processes", spawn),
        ):
            yield

    def _advice(self) -> str:
        """Return what to give in the script's place, with the last model that its file defines."""
        classes = (each for each in vars(sys.modules["__main__"]).values() if isinstance(each, type))
        own = (each for each in classes if each.__module__ == "__main__")
        models = [each.__name__ for each in own if issubclass(each, torch.nn.Module)]
        recipe = shlex.quote(f"{self._target.module}:{models[-1] if models else 'FUNCTION'}")
        return f"give it the arguments with which it does, or name what builds the model, as in {recipe}"
