"""Models to export. tests/released holds saved programs of them."""

import torch
from table import values
from torch.export import Dim, export

import torch_inplace as ti


class EveryFunction(torch.nn.Module):
    def __init__(self, ops, samples):
        super().__init__()
        self.calls = [op.pure(sample) for op, sample in zip(ops, samples, strict=True)]

    def forward(self, arguments):
        return [call(*args) for call, args in zip(self.calls, arguments, strict=True)]


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(3, 16, 2))

    def forward(self, table, rows, v):
        for layer in (1, 2):
            ti.alias_inplace_add(self.cache[layer], rows, v, mode="wrap")
        tail = table[1:]
        ti.tensor_scatter_mul_(tail, rows[:, None], v, mode="drop")
        ti.select(tail > 0, tail, -1, out=tail)
        ti.alias_inplace_update(table, table.shape[0] - 1, [5, 6])
        joined = ti.concat([ti.gather_nd(table, rows[:, None]), table])
        return (
            *ti.split(joined, [1, joined.shape[0] - 1]),
            ti.scatter_nd(rows[:, None], v, table.shape),
            ti.alias_inplace_read(self.cache, 2),
        )


def decoder_inputs(length, count):
    return values((length, 2)), torch.randint(length, (count,)), values((count, 2))


def export_decoder(strict=False):
    shapes = ({0: Dim.DYNAMIC},) * 3
    return export(Decoder(), decoder_inputs(6, 4), dynamic_shapes=shapes, strict=strict)


def decode(module):
    torch.manual_seed(0)
    steps = [decoder_inputs(9, 7), decoder_inputs(5, 30)]
    return [module(*inputs) for inputs in steps], steps, module.cache


class GraphLayer(torch.nn.Module):
    """Has one Groups for an attribute, and takes another."""

    def __init__(self):
        super().__init__()
        self.targets = ti.Groups([3, 1, 3, -1, 0, 3, 1], 4, mode="drop")

    def forward(self, x, scores, sources):
        weights = ti.segment_softmax(scores, self.targets)
        summed = ti.segment_reduce(x, self.targets, source=sources, weights=weights)
        messages = ti.alias_inplace_read(x, sources)
        return (
            ti.alias_inplace_add(summed, self.targets, messages),
            ti.segment_reduce(x, self.targets, reduce="amax", source=sources),
            ti.segment_argmin(messages, self.targets),
            ti.segment_logsumexp(scores, self.targets).clamp_min(-9),
        )


def graph_inputs(rows=5):
    return values((rows, 2)), values((7,)), ti.Groups(torch.randint(rows, (7,)), rows)
