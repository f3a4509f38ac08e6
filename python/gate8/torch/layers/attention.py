"""`nn.MultiheadAttention`: its four projections are Linear layers, and the rest is float."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gate8.graph import Graph
from gate8.options import FLOAT
from gate8.torch import execution, storage
from gate8.torch.deferred import Deferred
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.layers.linear import Linear

PROJECTIONS = ("q_proj", "k_proj", "v_proj")
# PyTorch's names for their tensors. It has either the first weight or the next three.
PACKED_WEIGHT, PACKED_BIAS = "in_proj_weight", "in_proj_bias"
_FLOAT_NAMES = (PACKED_WEIGHT, *(f"{name}_weight" for name in PROJECTIONS), PACKED_BIAS)


class Projection(Linear):
    """Of the queries, keys or values. At first its tensors are parts of the attention layer's."""

    def __init__(self, attention: "Attention", index: int) -> None:
        nn.Module.__init__(self)
        self.index = index
        vars(self)["lender"] = attention  # None once it has tensors of its own
        self.out_features, self.in_features = self.own_tensor("weight").shape
        self.become_layer(f"{attention.layer_name}.{PROJECTIONS[index]}")
        self.train(attention.training)

    def own_tensor(self, name: str) -> Tensor:
        if name in ("weight", "bias") and vars(self)["lender"] is not None:
            part: Tensor = vars(self)["lender"].part(name, self.index)
            return part
        return super().own_tensor(name)

    def __getattr__(self, name: str) -> Any:
        if name == "bias" and self.__dict__.get("lender") is not None:
            return self.own_tensor(name)
        return super().__getattr__(name)

    def take_tensors(self) -> None:
        """Make copies of its parts its own parameters."""
        with torch.enable_grad():
            parts = {name: self.own_tensor(name) for name in ("weight", "bias")}
        vars(self)["lender"] = None
        for name, part in parts.items():
            own = None if part is None else nn.Parameter(part.detach().clone(), part.requires_grad)
            eager.own_parameters(self)[name] = own


class Attention(Layer, nn.MultiheadAttention):
    """It has no graph of its own. In QAT it keeps PyTorch's parameters, and lends them out."""

    _joined: tuple[str, ...] = ()  # the names of those that the projections have taken over

    def graph_template(self) -> Graph:
        return Graph()

    def become_layer(self, name: str) -> None:
        super().become_layer(name)
        for index, child in enumerate(PROJECTIONS):
            self.add_module(child, Projection(self, index))

    def tensors_in_use(self) -> list[str]:
        return [*_FLOAT_NAMES, "bias_k", "bias_v"]

    def projections(self) -> list[Any]:
        """Of the queries, keys and values."""
        return [eager.own_children(self)[name] for name in PROJECTIONS]

    def part(self, kind: str, index: int) -> Tensor | None:
        """A projection's weight or bias, as a view of this layer's."""
        name = PACKED_BIAS if kind == "bias" else PACKED_WEIGHT
        with eager.plain_tensors():
            if self._has_tensor(name):
                return self.own_tensor(name).narrow(0, index * self.embed_dim, self.embed_dim)
            return None if kind == "bias" else self.own_tensor(f"{PROJECTIONS[index]}_weight")[:]

    def split_weights(self) -> None:
        """Hand the parameters over to the projections, which can then be quantized."""
        if self._joined:
            return
        for projection in self.projections():
            projection.take_tensors()
        self._joined = tuple(name for name in _FLOAT_NAMES if self._has_tensor(name))
        for name in self._joined:
            eager.own_parameters(self).pop(name, None)
            vars(self).pop(name, None)

    def __getattr__(self, name: str) -> Any:
        """A subclass may read PyTorch's tensors: they are joined from the projections' own."""
        is_joined = name in self.__dict__.get("_joined", ())
        if name not in _FLOAT_NAMES or PROJECTIONS[-1] not in eager.own_children(self):
            return super().__getattr__(name)
        if not is_joined and (name == PACKED_BIAS or not self._has_tensor(name)):
            return super().__getattr__(name)
        parts = [
            projection.bias if name == PACKED_BIAS else projection.weight
            for projection, prefix in zip(self.projections(), PROJECTIONS, strict=True)
            if name.startswith((prefix, "in_proj"))
        ]
        if not is_joined and not isinstance(parts[0], Deferred):
            return super().__getattr__(name)
        # Like a parameter, it needs gradients: the order of PyTorch's sums depends on that.
        with torch.enable_grad():
            return torch.cat(parts) if len(parts) > 1 else parts[0]

    def before_loading(self, checkpoint: dict[str, Any], prefix: str) -> None:
        """gate8 0.1 left attention in float, under PyTorch's names. It stays so."""
        found = [name for name in self._joined if prefix + name in checkpoint]
        for name in found:
            tensor = checkpoint.pop(prefix + name)
            kind = name.rpartition("_")[2]
            children = [one for one in PROJECTIONS if name.startswith((one, "in_proj"))]
            for child, part in zip(children, tensor.chunk(len(children)), strict=True):
                checkpoint[f"{prefix}{child}.{kind}"] = part
        for child, layer in self.named_children() if found else ():
            if isinstance(layer, Layer) and f"{prefix}{child}.weight" in checkpoint:
                bits = torch.full((1,), 8, dtype=torch.uint8, device="cpu")
                checkpoint.setdefault(f"{prefix}{child}.{storage.bits_name(layer)}", bits)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if self._is_all_float():
            with eager.plain_tensors():
                masking = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
                return super().forward(query, key, value, *masking)
        self._check(query, key, value, attn_mask, is_causal)
        is_batched = query.dim() == 3
        projected = self._project(query, key, value)
        queries, keys, values = self._with_extra_keys([self._heads(x) for x in projected])
        is_causal = is_causal and key_padding_mask is None and not need_weights
        extra = int(self.bias_k is not None) + int(self.add_zero_attn)
        mask = self._mask(None if is_causal else attn_mask, key_padding_mask, queries, keys, extra)
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (queries * math.sqrt(1 / self.head_dim)) @ keys.transpose(-1, -2)
            weights = (scores if mask is None else scores + mask).softmax(-1)
            weights = functional.dropout(weights, dropout) if dropout else weights
            mixed = weights @ values
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batched else weights.squeeze(0)
        else:
            attend = functional.scaled_dot_product_attention
            mixed = attend(queries, keys, values, mask, dropout, is_causal)
        if not is_batched:
            return self._project_out(mixed.squeeze(0).transpose(0, 1)), weights
        # PyTorch's result lies batch first in memory only on its path for inference.
        is_inference = query is key is value and not (self.training or torch.is_grad_enabled())
        if self.batch_first and (is_inference or eager.is_capturing()):
            return self._project_out(mixed.transpose(1, 2)), weights
        output = self._project_out(mixed.permute(2, 0, 1, 3))
        return output.transpose(0, 1) if self.batch_first else output, weights

    def _is_all_float(self) -> bool:
        """Then PyTorch's own code serves, with its bits. An export has our layers in any case."""
        layers: list[Any] = [*self.projections(), self.out_proj]
        for layer in layers:
            trainer = layer.layer_trainer
            if (
                layer.is_quantized()
                or layer.layer_runner
                or (trainer and trainer.precision != FLOAT)
            ):
                return False
        return not eager.is_capturing()

    def _check(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool
    ) -> None:
        for name, x in (("query", query), ("key", key), ("value", value)):
            execution.require_tensor(self, name, x)
        if query.dim() not in (2, 3) or not query.dim() == key.dim() == value.dim():
            shapes = ", ".join(str(tuple(x.shape)) for x in (query, key, value))
            raise self.layer_error(
                f"query, key and value have the shapes {shapes}. Pass all with a batch axis, or "
                "all without."
            )
        for axis in range(key.dim() - 1):
            self.require_size(value, axis, key.shape[axis])
        if query.dim() == 3:
            batch = 0 if self.batch_first else 1
            self.require_size(key, batch, query.shape[batch])
        if is_causal and mask is None:
            raise self.layer_error("is_causal is only a hint. Pass the attn_mask too.")

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        """An input that serves several projections is made dense once."""
        query, key, value = inputs
        dense_query = query.contiguous()
        dense_key = dense_query if key is query else key.contiguous()
        dense = dense_query, dense_key, dense_key if value is key else value
        return [layer.run_graph(x)[0] for layer, x in zip(self.projections(), dense, strict=True)]

    def _project_out(self, heads: Tensor) -> Tensor:
        """PyTorch uses only the weight and the bias of `out_proj`, and never calls it."""
        layer: Any = self.out_proj
        eager.run_weight_hooks(layer)
        output: Tensor = layer.run_graph(heads.flatten(-2))[0]
        return output

    def _heads(self, x: Tensor) -> Tensor:
        """To (batch, heads, steps, width)."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        if x.dim() == 3:
            return x.transpose(0, 1).unsqueeze(0)
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _with_extra_keys(self, projected: Sequence[Tensor]) -> list[Tensor]:
        """Appends the steps that `add_bias_kv` and `add_zero_attn` ask for."""
        queries, *others = projected
        for index, bias in enumerate((self.bias_k, self.bias_v)):
            if bias is not None:
                step = bias.view(1, self.num_heads, 1, -1).expand(queries.shape[0], -1, -1, -1)
                others[index] = torch.cat([others[index], step], 2)
            if self.add_zero_attn:
                others[index] = functional.pad(others[index], (0, 0, 0, 1))
        return [queries, *others]

    def _mask(
        self, mask: Tensor | None, padding: Tensor | None, queries: Tensor, keys: Tensor, extra: int
    ) -> Tensor | None:
        """What is added to the scores of (batch, heads, queries, keys). `extra` keys are open."""
        batch, steps, total = queries.shape[0], keys.shape[2] - extra, None
        if mask is not None:
            self._require_shape(
                "attn_mask", mask, (batch * self.num_heads, queries.shape[2], steps)
            )
            total = _additive(mask)
            total = (
                total.unflatten(0, (-1, self.num_heads)) if mask.dim() == 3 else total[None, None]
            )
        if padding is not None:
            self._require_shape("key_padding_mask", padding, (batch, steps))
            added = _additive(padding if padding.dim() == 2 else padding[None])[:, None, None]
            total = added if total is None else total + added
        return functional.pad(total, (0, extra)) if extra and total is not None else total

    def _require_shape(self, name: str, mask: Tensor, shape: Sequence[Any]) -> None:
        """The first axis may be left out."""
        wanted = shape if mask.dim() == len(shape) else shape[1:]
        fits = mask.dim() == len(wanted) and all(map(eager.assume_equal, mask.shape, wanted))
        if not fits or not (mask.is_floating_point() or mask.dtype == torch.bool):
            raise self.layer_error(
                f"{name} is {mask.dtype} of shape {tuple(mask.shape)}. Pass a bool or float mask "
                f"of shape {tuple(wanted)}."
            )


def _additive(mask: Tensor) -> Tensor:
    """True stands for a key that may not be attended to."""
    if mask.dtype != torch.bool:
        return mask.float()
    return torch.zeros_like(mask, dtype=torch.float32).masked_fill(mask, -math.inf)
