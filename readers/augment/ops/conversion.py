"""Changes of container and dtype, normalization, and the steps that only touch masks and boxes."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.augment.ops.op import ImageState, Op, OpMaker, Targets
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.augment.spatial import Rescale
from readers.normalize import PackNormalize
from readers.transforms import AsPil, for_type

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def scale_shift(
    state: ImageState, dtype: Any, scale: Any = 1.0, shift: Any = 0.0, *, is_unit_range: bool = False
) -> Op | None:
    """Returns the op pixel * scale + shift. Each is a number, or a tensor with one value or one for each channel."""
    per_channel = [torch.as_tensor(value, dtype=torch.float64, device="cpu").flatten() for value in (scale, shift)]
    if dtype not in _FLOATS or any(len(v) not in (1, state.channels) or not v.isfinite().all() for v in per_channel):
        return None
    scales, shifts = (tuple(values.expand(state.channels).tolist()) for values in per_channel)
    after = replace(_as_tensor(state), dtype=dtype, is_unit_range=is_unit_range)
    if "pictures" in state.traits and state.targets is Targets.MADE:  # which only the step itself can still reach
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        program.scale_shift(scales, shifts, dtype)
        if "pictures" in state.traits:
            program.moves.append(Rescale(scales, shifts, dtype))

    return Op(after, draw, is_for_whole_batch=True)


def _as_tensor(state: ImageState) -> ImageState:
    return replace(state, container=torch.Tensor) if state.is_pil else state


def _to_pil(step: Any, state: ImageState) -> Op | None:
    if state.dtype != torch.uint8 or getattr(step, "mode", None) or (state.is_pil and type(step) is v1.ToPILImage):
        return None
    return Op(replace(state, container=Image.Image))


def _to_image(step: Any, state: ImageState) -> Op:
    # Beside targets, an image is marked for each step and comes out plain.
    return Op(replace(state, container=tv_tensors.Image if state.targets is Targets.NONE else torch.Tensor))


def _to_pure_tensor(step: Any, state: ImageState) -> Op:
    return _on_targets(Op(state if state.is_pil else replace(state, container=torch.Tensor)))


def pil_to_tensor(step: Any, state: ImageState) -> Op:
    return Op(_as_tensor(state))


def to_tensor(step: Any, state: ImageState) -> Op | None:
    if state.dtype.is_floating_point:
        return Op(state)
    return scale_shift(state, torch.get_default_dtype(), 1 / state.white, is_unit_range=True)


def _to_dtype(step: Any, state: ImageState) -> Op | None:
    if state.is_pil:
        return None
    by_type = isinstance(step.dtype, dict)
    if by_type and not {state.dispatch_type, "others"} & step.dtype.keys():  # which torchvision refuses
        return None
    dtype = for_type(step.dtype, state.dispatch_type)
    op: Op | None
    if dtype in (None, state.dtype):
        op = Op(state)
    elif getattr(step, "scale", True) and not state.dtype.is_floating_point:
        op = scale_shift(state, dtype, 1 / state.white, is_unit_range=True)
    else:
        op = scale_shift(state, dtype, is_unit_range=state.is_unit_range)
    return _on_targets(op) if op and by_type and not _keeps_targets(step.dtype, state) else op


def _keeps_targets(dtypes: dict[Any, Any], state: ImageState) -> bool:
    """Whether a `ToDtype` names only the dtypes that stored masks and boxes have anyway."""
    if state.targets is not Targets.STORED or "others" not in dtypes or for_type(dtypes, torch.Tensor):
        return False
    by_type = {
        tv_tensors.Mask: None if "instances" in state.traits else torch.int64,
        tv_tensors.BoundingBoxes: torch.float32,
    }
    return all(for_type(dtypes, kind) in (None, dtype) for kind, dtype in by_type.items())


def _normalize(step: Any, state: ImageState) -> Op | None:
    if not state.dtype.is_floating_point:
        return None
    mean, std = (torch.as_tensor(v, dtype=torch.float64, device="cpu").flatten() for v in (step.mean, step.std))
    if {len(mean), len(std)} - {1, state.channels}:
        return None
    return scale_shift(state, state.dtype, 1 / std, -mean / std)


def _pack_normalize(step: PackNormalize, state: ImageState) -> Op | None:
    if len(step.statistics.mean) != state.channels or (state.dtype.is_floating_point and not state.is_unit_range):
        return None  # the step itself looks at the values, and says what is wrong
    scale, shift = torch.tensor(step.statistics.scale_and_shift(state.white), dtype=torch.float64, device="cpu")
    return scale_shift(state, torch.float32, scale, shift)


def boxes_only(step: Any, state: ImageState) -> Op | None:
    return None if state.targets is Targets.NONE else _on_targets(Op(state))


def _convert_boxes(step: Any, state: ImageState) -> Op | None:
    is_unchanged = state.targets is Targets.STORED and getattr(step.format, "value", step.format) == "XYXY"
    return Op(state) if is_unchanged else boxes_only(step, state)


def _on_targets(op: Op) -> Op:
    if op.after.targets is Targets.NONE:
        return op
    return replace(op, after=replace(op.after, targets=Targets.MADE), changes_targets=True)


OPS: dict[type, OpMaker] = {
    **dict.fromkeys((AsPil, v1.ToPILImage, v2.ToPILImage), _to_pil),
    **dict.fromkeys((v1.PILToTensor, v2.PILToTensor), pil_to_tensor),
    **dict.fromkeys((v1.ToTensor, v2.ToTensor), to_tensor),
    **dict.fromkeys((v2.ToDtype, v1.ConvertImageDtype, v2.ConvertImageDtype), _to_dtype),
    **dict.fromkeys((v1.Normalize, v2.Normalize), _normalize),
    v2.ClampBoundingBoxes: boxes_only,
    v2.ConvertBoundingBoxFormat: _convert_boxes,
    v2.ToImage: _to_image,
    v2.ToPureTensor: _to_pure_tensor,
    PackNormalize: _pack_normalize,
}
