"""torch tensors: shared with NumPy on the CPU and with CuPy on a card, and copied from any other device."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from texturegpu.backends.cuda import card
from texturegpu.backends.cuda.driver import on_card
from texturegpu.image.luma import Luma


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(tensor: Any) -> Any:
    """Return the tensor's values, outside autograd, as a NumPy or CuPy array."""
    import torch

    tensor = tensor.detach().to_dense().resolve_neg()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()  # NumPy has no bfloat16 or float8; float32 holds them exactly
    if not _cupy_can_share(tensor):
        return tensor.numpy(force=True)
    import cupy

    with torch.cuda.device(tensor.device):  # torch exports only from its current device
        return cupy.from_dlpack(tensor)


def as_out(tensor: Any) -> Any:
    """Return a view of the tensor, and never a copy."""
    import torch

    shared = tensor.layout == torch.strided and (tensor.is_cpu or _cupy_can_share(tensor)) and not tensor.is_neg()
    if tensor.dtype != torch.float32 or tensor.requires_grad or not shared:
        raise ValueError(
            f"out of type {tensor.dtype} on {tensor.device} is not allowed: give a dense float32 tensor that needs "
            "no gradient, on the CPU or on a card that CuPy can use"
        )
    return as_array(tensor)


def as_given(array: Any, image: Any, out: Any) -> Any:
    """Return the maps as a tensor, if the image is one, on its device; or `out`, if that tensor holds them."""
    if is_tensor(out):
        return out
    if not is_tensor(image):
        return array
    import torch

    if array.size == 0:
        return torch.empty(array.shape, dtype=torch.float32, device=image.device)
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array).to(image.device)
    return torch.from_dlpack(array)


def on_stream_of(image: Any) -> AbstractContextManager[Any]:
    """Make the image's card the current one, and if it is a tensor, torch's current stream CuPy's too.

    The work then queues behind the caller's, and the result's memory is reused only in that stream's order.
    """
    if isinstance(image, Luma):
        image = image.pixels
    if is_tensor(image) and _cupy_can_share(image):
        return _on_stream_of(image)
    if type(image).__module__ == "cupy" and image.size:
        return image.device  # where its mask and its transforms must be made too
    return nullcontext()


@contextmanager
def _on_stream_of(tensor: Any) -> Iterator[None]:
    import torch

    with on_card(tensor.device.index), _cupy_stream(torch.cuda.current_stream(tensor.device)):
        yield


def _cupy_stream(stream: Any) -> Any:
    from cupy import cuda

    if stream.cuda_stream == 0:
        return cuda.Stream.null
    if hasattr(stream, "__cuda_stream__"):
        return cuda.Stream.from_external(stream)
    return cuda.ExternalStream(stream.cuda_stream, stream.device.index)  # older releases of torch


def _cupy_can_share(tensor: Any) -> bool:
    return tensor.is_cuda and card.problem(tensor.device.index) is None
