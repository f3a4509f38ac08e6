"""Feeding a clip to a stream."""

import itertools

import numpy as np


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def streamed(model, clip, sizes, axis=1, out_axis=None):
    """The first output, joined and without its delay. `sizes` are the chunks', over and over.

    What is left of the clip after the last whole chunk goes into the flush.
    """
    clip, stream, parts = np.asarray(clip), model.stream(), []
    out_axis = axis if out_axis is None else out_axis
    for size in itertools.cycle(np.atleast_1d(sizes)):
        size = min(size, clip.shape[axis] // model.chunk * model.chunk)
        if not size:
            break
        chunk, clip = np.split(clip, [size], axis)
        parts.append(as_tuple(stream(chunk))[0])
    parts.append(as_tuple(stream.flush(clip) if clip.shape[axis] else stream.flush())[0])
    silence, rest = np.split(np.concatenate(parts, out_axis), [model.outputs[0].delay], out_axis)
    assert not silence.any()
    return rest
