"""The private PyTorch names that quantizing, training and running a module need.

This module imports only what `import torch` has already loaded.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from operator import attrgetter
from types import FunctionType
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils import _python_dispatch

from gate8.torch.internals import capture_flag

BatchNormBase = nn.modules.batchnorm._BatchNorm
ConvBase = nn.modules.conv._ConvNd

# On the stack whenever a module is being called.
MODULE_CALL = nn.Module._call_impl.__code__

# It asks a subclass's `detach` for another of the same class.
PARAMETER_CONSTRUCTOR = nn.Parameter.__new__.__code__

# The module whose code puts the tensors of `torch.func.functional_call` in place.
FUNCTIONAL_CALL_HOME = "torch.nn.utils._named_member_accessor"

# Counts the changes in place. An inference tensor has no such count.
VERSION = "_version"
version_of: Callable[[Tensor], int] = attrgetter(VERSION)

# The table of C functions through which the binding reads and makes tensors; None if absent.
DLPACK_EXCHANGE: object = getattr(Tensor, "__dlpack_c_exchange_api__", None)

# `torch.jit.is_tracing`, at a third of the cost.
is_jit_tracing: Callable[[], bool] = torch._C._is_tracing

_Subclass = TypeVar("_Subclass", bound=Tensor)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled_only_inline(function: _Function) -> _Function:
    """`torch.compile` may trace through it, but never starts in it or in what it calls.

    Otherwise, where it gives up on a caller, it tries each of our inner functions in turn.
    """
    # Only a hint: with a PyTorch that lacks these names, compiling takes longer.
    with suppress(AttributeError, TypeError):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def own_parameters(module: nn.Module) -> dict[str, nn.Parameter | None]:
    """The module's own table, not a copy."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Tensor | None]:
    """The module's own table, not a copy."""
    return module._buffers


def own_children(module: nn.Module) -> dict[str, nn.Module | None]:
    """The module's own table, not a copy."""
    return module._modules


def hook_tables(module: nn.Module) -> list[dict[Any, Any]]:
    """The module's own tables of forward and backward hooks."""
    forward = [module._forward_pre_hooks, module._forward_hooks]
    return [*forward, module._backward_pre_hooks, module._backward_hooks]


def _weight_hooks(module: nn.Module) -> dict[int, Any]:
    kinds = (prune.BasePruningMethod, WeightNorm, SpectralNorm)
    return {key: hook for key, hook in module._forward_pre_hooks.items() if isinstance(hook, kinds)}


def run_weight_hooks(module: nn.Module) -> None:
    """Recompute the weights that pruning, `weight_norm` or `spectral_norm` set before a call."""
    for hook in _weight_hooks(module).values():
        hook(module, None)


def remove_weight_hooks(module: nn.Module) -> None:
    """Make those weights plain parameters again."""
    for key, hook in _weight_hooks(module).items():
        if isinstance(hook, prune.BasePruningMethod):
            # Pruning is made permanent by writing to this parameter, which others may share.
            name = f"{hook._tensor_name}_orig"
            shared = getattr(module, name)
            module._parameters[name] = nn.Parameter(shared.detach(), shared.requires_grad)
        hook.remove(module)
        del module._forward_pre_hooks[key]
    # Each of them also leaves hooks that translate the keys of old checkpoints.
    for table in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for key, hook in list(table.items()):
            if getattr(hook, "hook", hook).__module__.startswith("torch.nn.utils."):
                del table[key]


def unwrap(model: nn.Module) -> nn.Module:
    """The user's own model, if `torch.compile` or a data-parallel wrapper holds it."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrap(inner)


def leave_fused_paths(module: nn.Module) -> None:
    """A transformer's fused path reads its Linear layers' weights, and never calls them."""
    if isinstance(module, nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0
    elif isinstance(module, nn.TransformerEncoder):
        module.use_nested_tensor = False


def register_fake_quantizer(kind: type) -> None:
    """Makes `model.apply(torch.ao.quantization.disable_observer)` and the like reach a class.

    gate8 needs nothing else of `torch.ao`, and works with a PyTorch that has dropped it.
    """
    with suppress(AttributeError):
        torch.ao.quantization.FakeQuantizeBase.register(kind)


class ModuleEvents(nn.Module):
    """Gives public names to the private methods of `nn.Module` that a layer must override."""

    def before_conversion(self, convert: Callable[[Tensor], Tensor]) -> None:
        """`to`, `half` or the like is about to pass every tensor through `convert`."""

    def before_loading(self, checkpoint: dict[str, Any], prefix: str) -> None:
        """`load_state_dict` is about to copy this module's tensors out of `checkpoint`."""

    def after_saving(self, checkpoint: dict[str, Any], prefix: str) -> None:
        """`state_dict` has put this module's tensors into `checkpoint`, for storing."""

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:  # a tracer wants the tensors themselves
            self.after_saving(destination, prefix)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.before_conversion(fn)
        cast(Any, super())._apply(fn, recurse)
        return self

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **named: Any) -> None:
        self.before_loading(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


class ConvolutionEvents(nn.Module):
    """Subclasses of a convolution often call `_conv_forward` in place of `forward`."""

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """The result, or None to leave this call to PyTorch."""
        raise NotImplementedError

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = self.convolve(input, weight, bias)
        inherited: Any = super()
        return inherited._conv_forward(input, weight, bias) if result is None else result


def output_padding(layer: Any, x: Tensor, output_size: Sequence[int]) -> list[int]:
    """What a transposed convolution must add to reach `output_size`."""
    settings = layer.stride, layer.padding, layer.kernel_size, len(layer.stride), layer.dilation
    return list(layer._output_padding(x, output_size, *settings))


class FlatWeightEvents(nn.Module):
    """A recurrent layer keeps a second list of its weights and biases, which PyTorch's own
    `forward` passes to `torch.gru` or the like. Here that list is made when it is asked for."""

    def flat_weights(self, names: Sequence[str]) -> list[Tensor]:
        """What the list holds for the attributes of these names."""
        raise NotImplementedError

    def drop_flat_weights(self) -> None:
        vars(self).pop("_flat_weights", None)
        vars(self)["_flat_weight_refs"] = []

    def flatten_parameters(self) -> None:
        """Does nothing, as on any CPU."""

    @property
    def _flat_weights(self) -> list[Any]:
        return self.flat_weights(cast(Any, self)._flat_weights_names)

    @_flat_weights.setter
    def _flat_weights(self, weights: list[Any]) -> None:
        pass

    def _init_flat_weights(self) -> None:
        pass

    def _update_flat_weights(self) -> None:
        pass


class PlainAsParameter(Tensor):
    """A subclass of which `nn.Parameter` makes an ordinary parameter, not one of that subclass.

    An instance whose `is_parameter` is set counts as an `nn.Parameter` itself.
    """

    is_parameter = False

    @property
    def _is_param(self) -> bool:
        return self.is_parameter

    @_is_param.setter
    def _is_param(self, _true: bool) -> None:
        vars(self).clear()
        self.__class__ = nn.Parameter  # type: ignore[assignment]


def without_memory(kind: type[_Subclass], shape: Sequence[int], device: torch.device) -> _Subclass:
    """A float32 tensor of a subclass that has a `__torch_dispatch__`."""
    return Tensor._make_wrapper_subclass(
        kind, shape, dtype=torch.float32, device=device, storage_size=0
    )


def is_alias(tensor: Tensor, other: Tensor) -> bool:
    """Whether the two lie in the same storage."""
    return bool(cast(Any, torch._C)._is_alias_of(tensor, other))


def is_capturing() -> bool:
    """Whether the model's code runs in order to be exported, by gate8 or by PyTorch."""
    # In PyTorch 2.9 the public `is_exporting` is true under `torch.compile` too.
    return capture_flag.THREAD.is_set or torch.compiler._is_exporting_flag


def is_under_tracer() -> bool:
    """Whether it runs under any tracer: those above, `torch.compile` or TorchScript's."""
    return (
        is_dynamo_compiling()
        or capture_flag.THREAD.is_set
        or torch.compiler._is_compiling_flag
        or is_jit_tracing()
    )


def is_in_backward() -> bool:
    """Whether autograd's backward pass is under way, as it is when a checkpoint recomputes."""
    return torch._C._current_graph_task_id() != -1


def is_autocasting() -> bool:
    return bool(torch._C._is_any_autocast_enabled())


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if is_autocasting() else nullcontext()


def plain_tensors() -> AbstractContextManager[Any]:
    """Within it, a tracked weight behaves as any other tensor."""
    plain: Any = torch._C.DisableTorchFunctionSubclass
    return cast("AbstractContextManager[Any]", plain())


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, less the microseconds that it spends on `torch.func` transforms."""
    apply: Callable[..., Any] = cast(Any, super(torch.autograd.Function, function)).apply
    return apply


def is_traced(tensor: Tensor) -> bool:
    """Whether the tensor is one of a tracer's own, and so no constant."""
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def keep_with_program(traced: Tensor, thing: object) -> None:
    """Keeps `thing` alive as long as the program of `torch.export` that `traced` is a value of."""
    if (mode := torch._guards.detect_fake_mode([traced])) is not None:
        vars(mode).setdefault("kept_by_gate8", set()).add(thing)


def untraced() -> AbstractContextManager[Any]:
    """Within it, operations on real tensors give real tensors, even while exporting."""
    context: AbstractContextManager[Any] = _python_dispatch._disable_current_modes()
    return context


def assume(condition: Any) -> None:
    """Tells the tracer something about sizes that it cannot work out."""
    torch._check(condition)


def assume_equal(size: Any, other: Any) -> bool:
    """Makes a tracer take two sizes as equal. False if they are known to differ."""
    try:
        assume(size == other)
    except RuntimeError:
        return False
    return True


def call_without_dispatch(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs the body of a function of `torch.nn.functional`, with tensor subclasses as they are.

    The calls inside it still reach `__torch_function__`.
    """
    names = function.__globals__ | {"has_torch_function": lambda _tensors: False}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)(*args, **kwargs)
