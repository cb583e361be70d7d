"""A GPU on a machine that has none. Its tensors are on the host, but say that they are not, and follow CUDA's rules."""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from threedswap_ns.raster import cpu, kernel, pixels, render
from threedswap_ns.training import device as devices

GPU = torch.device("cuda", 0)
_FOLLOW_THE_FIRST = {
    "type_as",
    "expand_as",
    "view_as",
    "reshape_as",
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
}
_NO_HOST_SCALARS = {"stack", "cat", "lerp", "lerp_", "quantile", "searchsorted", "index_select"}


class WrongDevice(AssertionError):
    pass


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        values = tensor if tensor.layout == torch.strided else tensor._values() if tensor.is_sparse else tensor.values()
        return values.untyped_storage()


def on_gpu(tensor):
    return getattr(_storage(tensor), "on_gpu", False)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _placed(result, there=True):
    for tensor in _tensors(result):
        _storage(tensor).on_gpu = there
    return result


def _moved(tensor, there, dtype=None, copy=False, **options):
    return _placed(tensor.to(dtype or tensor.dtype, copy=copy or there != on_gpu(tensor), **options), there)


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        return _moved(tensor, on_gpu(args[0]), args[0].dtype, copy)
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    if device == torch.device("meta"):
        return tensor.to(*args, **kwargs)
    there = on_gpu(tensor) if device is None else device.type == "cuda"
    return _moved(tensor, there, dtype, copy, memory_format=layout or torch.preserve_format)


def _strays(name, args, kwargs):
    """The tensors that CUDA would refuse beside one of its own."""
    if name in _FOLLOW_THE_FIRST:
        return []
    if name in ("__getitem__", "__setitem__"):
        indices = _tensors(args[1])
        if not on_gpu(args[0]):
            return (
                [args[0]]
                if any(on_gpu(index) and (index.ndim or index.dtype == torch.bool) for index in indices)
                else []
            )
        return [value for value in _tensors(args[2:]) if indices and value.ndim and not on_gpu(value)]
    in_place = name.endswith("_") if name[0] != "_" else name in ("__iadd__", "__isub__", "__imul__", "__ior__")
    tensors = _tensors((args, kwargs))
    strict = [*tensors[:1] * in_place, *(t for t in tensors if t.ndim or name in _NO_HOST_SCALARS)]
    return [tensor for tensor in strict if not on_gpu(tensor)]


class _Mode(TorchFunctionMode):
    def refuse(self, reason):
        raise WrongDevice(reason)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "to":
            return _to(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _moved(args[0], name == "cuda")
        there = any(map(on_gpu, _tensors((args, kwargs))))
        if there and name == "__get__" and func.__self__ in (Tensor.device, Tensor.is_cuda, Tensor.is_cpu):
            return {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}[func.__self__]
        if there and name in ("numpy", "__array__") and not kwargs.get("force"):
            self.refuse("A tensor on the GPU cannot be an array.")
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if there else kwargs["device"]
            if there and kwargs.get("generator") is not None:
                self.refuse("The host's generator cannot fill a tensor on the GPU.")
            result = func(*args, **kwargs)
            return _placed(result.clone() if name in ("as_tensor", "asarray") else result, there)
        if there and kwargs.get("generator") is not None:
            self.refuse("The host's generator cannot fill a tensor on the GPU.")
        if there and name != "tensor" and _strays(name, args, kwargs):
            self.refuse(f"{name} was given tensors on the GPU and on the host.")
        if name in _FOLLOW_THE_FIRST or name in ("__getitem__", "tensor"):
            there = isinstance(args[0], Tensor) and on_gpu(args[0])
        return _placed(func(*args, **kwargs)) if there else func(*args, **kwargs)


def _with_cpu_kernels(mode, function):
    def call(*args, **kwargs):
        places = {on_gpu(tensor) for tensor in _tensors(args)}
        # Autograd works behind the mode's back, so its gradients have no place.
        if len(places) > 1 and torch._C._current_graph_task_id() < 0:
            mode.refuse("A kernel was given tensors on the GPU and on the host.")
        with torch._C.DisableTorchFunction():
            return _placed(function(*args, **kwargs), True in places)

    return call


@contextmanager
def pretend_gpu():
    """Within this, `cuda` is the default device on every thread, and the CPU's kernels do its work."""
    mode, run = _Mode(), threading.Thread.run

    def run_pretending(thread):
        with _Mode():
            run(thread)

    with pytest.MonkeyPatch.context() as patch, mode:
        patch.setattr(threading.Thread, "run", run_pretending)
        patch.setattr(devices, "has_gpu", lambda: True)
        patch.setattr(devices, "check_kernels", lambda device: None)
        for module in (kernel, pixels, render):
            patch.setattr(module, "on_cuda", lambda tensor: False)
        for module, name in ((kernel, "launch_cpu"), (pixels, "launch_cpu"), (cpu, "blend"), (cpu, "blend_backward")):
            patch.setattr(module, name, _with_cpu_kernels(mode, getattr(module, name)))
        yield GPU
