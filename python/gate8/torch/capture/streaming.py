"""`carry=True` in `gate8.export`: runs the pass, and gives its refusals the user's line."""

from collections.abc import Mapping

from gate8.errors import Error
from gate8.graph import Graph
from gate8.graph.streaming import Timing, carry
from gate8.torch.capture import ports
from gate8.torch.capture.shape_probing import Axis
from gate8.torch.capture.translation import Translation


def make_streaming(translation: Translation, sizes: Mapping[Axis, int]) -> list[str]:
    """Replaces the graph with its simplified, streaming form, and then fixes `sizes`.

    Returns the free size that is time, if there is one.
    """

    def locate(node: str, value: str) -> str:
        place = translation.locations.get(value)
        if place and place.module:
            return str(place)
        return ", ".join(filter(None, (node, str(place or "the model"))))

    g = translation.builder
    engine = carry(g.graph.build(simplify=True), locate)
    g.graph, timing = Graph.of(engine), Timing.of(engine)
    shapes = zip((port.shape or () for port in g.graph.inputs), timing.inputs, strict=True)
    times = [str(shape[time.axis]) for shape, time in shapes if time]
    fixed = {
        name: sizes[axis]
        for name, axes in ports.free_axes(g.graph).items()
        for axis in axes
        if axis in sizes
    }
    if times and fixed.get(times[0], 0) % timing.chunk:
        raise Error(
            f"shapes= fixes the time axis at {fixed[times[0]]}, but a stream of this model takes "
            f"multiples of {timing.chunk} frames"
        )
    ports.replace_sizes(g, fixed)
    for port in g.graph.inputs:
        for number, size in enumerate(port.shape or ()):
            if sizes.get(Axis(port.name, number), size) != size:
                raise Error(
                    f"shapes=: axis {number} of {port.name} can only be {size} in this model. "
                    "Pass an example of the shapes that you want."
                )
    return times[:1]
