"""A callback that Lightning finds through an entry point, so that a `Loader` resumes within an epoch.

Lightning hands a checkpoint's loader states over only when it first asks for the loaders. If the model reads
`trainer.estimated_stepping_batches`, as one with a scheduler does, that is before the checkpoint has been read.
"""

from importlib import import_module
from typing import Any


class ResumeLoader:
    package: str

    def __init__(self) -> None:
        self._states: list[dict[str, Any]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback, (self.package,)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
        is_fitting = trainer.state.fn == "fit"
        self._states = [s for s in loop.get("combined_loader", ()) if is_fitting and {"seed", "shape"} <= s.keys()]

    def on_train_start(self, trainer: Any, module: Any) -> None:
        states, self._states = self._states, []
        if not states:
            return
        from readers.loader.loader import Loader  # which a job that uses none should not wait for
        from readers.loader.position import CYCLE

        combined = import_module(f"{self.package}.utilities").CombinedLoader(trainer.train_dataloader)
        loaders = [loader for loader in combined.flattened if isinstance(loader, Loader)]
        for loader, state in zip(loaders, states, strict=False):
            if state["epoch"] % CYCLE >= trainer.current_epoch:  # after a finished epoch, the loader may be another one
                loader.load_state_dict(state)


def _callback(package: str) -> Any:
    """The library comes under two names, and each takes only its own class of callbacks."""
    return type(ResumeLoader.__name__, (ResumeLoader, import_module(package).Callback), {"package": package})()


def for_lightning() -> Any:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> Any:
    return _callback("pytorch_lightning")
