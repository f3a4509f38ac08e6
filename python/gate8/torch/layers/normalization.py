"""BatchNorm. It stays float, and is swapped to have the same bits as in an exported model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gate8.graph import Graph, Node, Port
from gate8.torch.abstract_layer import Size
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.layers.strides import is_channels_last


class BatchNorm(Layer, eager.BatchNormBase):
    TEMPLATE_SETTINGS = frozenset({"eps"})

    def graph_template(self) -> Graph:
        inputs = ["input", "weight", "bias", "running_mean", "running_var"]
        graph = Graph([Port("input", "float32")], [Port("output", "float32")])
        for name, neutral in (("weight", 1.0), ("bias", 0.0)):
            if getattr(self, name) is None:
                graph.constants[name] = np.full(self.num_features, neutral, np.float32)
        graph.nodes = [Node("BatchNormalization", inputs, ["output"], {"epsilon": float(self.eps)})]
        return graph

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        self.require_size(inputs[0], 1, self.num_features)
        return [inputs[0].shape]

    def forward(self, input: Tensor) -> Tensor:
        if self.training or self.running_mean is None:
            self.layer_executor = None  # PyTorch moves the statistics without counting the change
            return super().forward(input)
        output = self.run_graph(input)[0]
        if is_channels_last(input):
            return output.contiguous(memory_format=torch.channels_last)
        return output


class BatchNorm1d(BatchNorm, nn.BatchNorm1d):
    pass


class BatchNorm2d(BatchNorm, nn.BatchNorm2d):
    pass


class BatchNorm3d(BatchNorm, nn.BatchNorm3d):
    pass


class SyncBatchNorm(BatchNorm, nn.SyncBatchNorm):
    pass
