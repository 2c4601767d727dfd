"""Hugging Face's `Trainer`, with its batches from `Loader`."""

from functools import partial
from typing import Any

import torch
import transformers
from torch.nn.functional import cross_entropy
from torch.utils.data import RandomSampler

from readers.collation import as_model_inputs, collate_dict
from readers.frameworks.accelerate import load_with, shuffled_blocks
from readers.loader.flat import flatten, has_plan

_MIXED = "mixed_labels"


class Trainer(transformers.Trainer):
    """Needs no `data_collator` for a pack. Its order, sharding, evaluation and resuming are `transformers.Trainer`'s.

    `loader_options` go to each `Loader`, and `batch_transform` to the one for training.
    """

    def __init__(
        self, *arguments: Any, batch_transform: Any = None, loader_options: dict[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._batch_transform, self._loader_options = batch_transform, dict(loader_options or {})
        self._shuffle = self._loader_options.pop("shuffle", True)

    def get_train_dataloader(self) -> Any:
        return self._with_loader(super().get_train_dataloader(), self._batch_transform)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        return self._with_loader(super().get_eval_dataloader(eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._with_loader(super().get_test_dataloader(test_dataset))

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """A model would take MixUp's labels for those of a multi-label task, and keep to that."""
        if _MIXED not in inputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        labels = inputs.pop(_MIXED)
        outputs = model(**inputs)
        if self.compute_loss_func:
            loss = self.compute_loss_func(outputs, labels, num_items_in_batch=num_items_in_batch)
        else:
            loss = cross_entropy(outputs["logits"], labels, label_smoothing=self.args.label_smoothing_factor)
        return (loss, outputs) if return_outputs else loss

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        """Shuffles blocks where `prepare` would."""
        sampler = super()._get_train_sampler(train_dataset)
        if type(sampler) is not RandomSampler:
            return sampler
        return shuffled_blocks(self.accelerator, sampler.data_source, self._shuffle, self._train_batch_size) or sampler

    def _with_loader(self, prepared: Any, batch_transform: Any = None) -> Any:
        if hasattr(prepared, "loader"):  # kept from the last evaluation
            return prepared
        arguments = self.args
        options: dict[str, Any] = {
            "num_workers": arguments.dataloader_num_workers or None,
            "prefetch_factor": arguments.dataloader_prefetch_factor,
            "persistent_workers": arguments.dataloader_persistent_workers,
            "seed": arguments.seed if arguments.data_seed is None else arguments.data_seed,
        }
        gives_pairs = all(map(has_plan, flatten(prepared.dataset).datasets)) or isinstance(prepared.dataset[0], tuple)
        is_default = type(self.data_collator) is transformers.DefaultDataCollator
        if gives_pairs and (is_default or self.data_collator in (transformers.default_data_collator, collate_dict)):
            options["batch_transform"] = partial(_model_inputs, batch_transform)
        else:
            options |= {"collate_fn": prepared.collate_fn, "batch_transform": batch_transform}
        load_with(prepared, **options | self._loader_options)
        return prepared


def _model_inputs(batch_transform: Any, images: Any, targets: Any) -> dict[str, Any]:
    if batch_transform is not None:
        were_classes = isinstance(targets, torch.Tensor) and not targets.is_floating_point() and targets.dim() == 1
        images, targets = batch_transform(images, targets)
        if were_classes and isinstance(targets, torch.Tensor) and targets.is_floating_point() and targets.dim() == 2:
            targets = {_MIXED: targets}
    return as_model_inputs(images, targets)
