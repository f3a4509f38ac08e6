"""The JavaScript package under node and in Chromium, against the native library."""

import gzip

import numpy as np
import pytest
import soundfile

import gate8
import sample_graphs
from bench import published, web
from comparing import assert_same_bits
from gate8.graph import Graph, Node, Port
from sample_graphs import PINNED

STREAM = """
const stream = (await load(given.model)).stream();
if (given.state) stream.restoreState(given.state);
return { outputs: given.calls.map((inputs) => stream.run(inputs)), state: stream.saveState() };
"""
FAILURE = """
const model = await load(given.model), stream = model.stream();
const x = { shape: [1, 2, 8], data: new Float32Array(16) };
const tokens = { shape: [1, 2], data: new BigInt64Array(2) };
stream.run({ x, tokens });
const before = stream.saveState();
try { CALL } catch (error) {
  return [error instanceof Gate8Error, error.message, before, stream.saveState()];
}
"""


@pytest.fixture(scope="module")
def page():
    with web.example_page() as opened:
        yield opened


@pytest.fixture(params=["node", "chromium"])
def javascript(request):
    if request.param == "node":
        return web.in_node
    page = request.getfixturevalue("page")
    return lambda script, **given: web.in_page(page, script, **given)


def smoother():
    """A centred mean of five samples, which needs look-ahead."""
    weight = {"weight": np.full((1, 5, 1), 0.2, np.float32)}
    node = Node("Conv", ["größe", "weight"], ["y"], {"pads": [2, 2]}, "mean")
    ports = [Port("größe", "float32", (1, 1, "time"))], [Port("y", "float32")]
    whole = gate8.Model(Graph(*ports, constants=weight, nodes=[node]).build())
    return gate8.load(whole.to_bytes(), carry=True)


def test_the_module_is_small():
    assert len(gzip.compress((web.ROOT / web.MODULE).read_bytes())) < 200_000


@pytest.mark.parametrize("network", published.NETWORKS, ids=lambda network: network.name)
def test_published_models_give_the_native_bits(network, javascript, data):
    model = gate8.quantize(data / network.file, **network.options)
    audio = published.recording(data / published.GTCRN.recording)[16000:24000]
    calls = [{model.inputs[0].name: frame} for frame in network.frames(data, audio)[:15]]
    stream = model.stream()
    result = javascript(STREAM, model=model.to_bytes(), calls=calls)
    assert_same_bits(result["outputs"], [stream.run(call) for call in calls])
    assert result["state"] == stream.save_state()


@pytest.mark.parametrize("file", sorted(PINNED.glob("*.g8")), ids=lambda file: file.stem)
def test_pinned_files_go_on_from_their_state(file, javascript):
    expected = dict(np.load(file.with_suffix(".npz")))
    inputs = {spec.name: expected.pop(spec.name) for spec in gate8.load(file).inputs}
    state = file.with_suffix(".state").read_bytes()
    result = javascript(STREAM, model=file.read_bytes(), calls=[inputs], state=state)
    assert_same_bits(result["outputs"][0], expected)


def test_ports_delay_flush_and_reset_are_as_in_python():
    model, x = smoother(), np.arange(7, dtype=np.float32).reshape(1, 1, 7)
    script = """
    const model = await load(given.model.buffer), stream = model.stream();
    stream.run(given.inputs);
    stream.reset();
    return [model, stream.run(given.inputs).y, stream.flush().y];
    """
    ports, head, tail = web.in_node(script, model=model.to_bytes(), inputs={"größe": x})
    expected = {"name": "größe", "dtype": "float32", "shape": [1, 1, "time"], "optional": False}
    assert ports["inputs"] == [expected]
    assert ports["outputs"][0]["delay"] == model.outputs[0].delay == 2
    assert [port["name"] for port in ports["states"]] == [spec.name for spec in model.states]
    assert_same_bits(np.concatenate([head, tail], 2)[..., 2:], model(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("await load(given.model.slice(0, 99))", "truncated"),
        ("await load(new Uint8Array([80, 75, 3, 4]))", "a PyTorch checkpoint"),
        ("await load('net.g8')", "bytes of a .g8 file.*not String"),
        ("stream.run()", "pass the inputs by name: the model takes x, tokens, lengths"),
        ("stream.run({ x })", "input 'tokens' is missing"),
        ("stream.run({ x, tokens, y: x })", "no input 'y'"),
        ("stream.run({ x, tokens: x })", "BigInt64Array, not Float32Array"),
        ("stream.run({ x: x.data, tokens })", "pass { shape, data }"),
        ("stream.run({ x: { ...x, shape: [1, 3, 8] }, tokens })", "24 elements.*has 16"),
        ("stream.run({ x: { ...x, shape: [-1, 8] }, tokens })", "array of up to 8 sizes"),
        ("stream.run({ x: { ...x, shape: [1, 4, 4] }, tokens })", "x.*1, 4, 4"),
        ("tokens.data[1] = 99n; stream.run({ x, tokens })", "99"),
        ("stream.restoreState(before.slice(1))", "not a gate8 saved state"),
        ("const other = model.stream(); other.free(); other.free(); other.reset()", "freed"),
    ],
)
def test_bad_input_throws_a_message_and_keeps_the_state(call, message):
    model = sample_graphs.model([sample_graphs.cells, sample_graphs.embedding]).to_bytes()
    ours, text, before, after = web.in_node(FAILURE.replace("CALL", call), model=model)
    assert ours and before == after
    with pytest.raises(gate8.Error, match=message):
        raise gate8.Error(text)


def test_a_steady_stream_and_freed_streams_take_no_more_memory():
    script = """
    let memory;
    const instantiate = WebAssembly.instantiate;
    WebAssembly.instantiate = async (...all) => {
      const instance = await instantiate(...all);
      memory = instance.exports.memory;
      return instance;
    };
    const model = await load(given.model), stream = model.stream(), sizes = [];
    const outputs = stream.run(given.inputs), { data } = Object.values(outputs)[0];
    for (let round = 0; round < 2; round++) {
      for (let call = 0; call < 3000; call++) {
        stream.run(given.inputs, outputs);
        const other = model.stream();
        other.run(given.inputs);
        other.free();
      }
      sizes.push(memory.buffer.byteLength);
    }
    return [sizes, Object.values(outputs)[0].data === data];
    """
    model = sample_graphs.model([sample_graphs.cells]).to_bytes()
    sizes, reused = web.in_node(script, model=model, inputs=sample_graphs.inputs())
    assert sizes[0] == sizes[1] and reused


def lit_shares(page, canvas):
    """The share of bright pixels at the top and at the bottom of a spectrogram's newest part."""
    script = """(id) => [0, 192].map((top) => {
      const { data } = document.getElementById(id).getContext("2d").getImageData(700, top, 100, 64);
      return data.filter((red, at) => at % 4 == 0 && red > 100).length / (data.length / 4);
    })"""
    return page.evaluate(script, canvas)


def test_the_example_page_filters_a_recording_and_the_microphone(page, tmp_path):
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, 20000)
    soundfile.write(tmp_path / "noise.wav", noise, 16000)
    smoother().save(tmp_path / "mean.g8")
    (tmp_path / "<b>.g8").write_text("no model")

    page.click("#play")
    page.get_by_text("Choose a model first").wait_for()
    page.set_input_files("#model", tmp_path / "<b>.g8")
    page.click("#play")
    page.get_by_text("not a gate8 model").wait_for()

    page.set_input_files("#model", tmp_path / "mean.g8")
    page.set_input_files("#recording", tmp_path / "noise.wav")
    page.click("#play")
    page.get_by_text("Done.").wait_for()
    (high_before, _), (high_after, low_after) = (lit_shares(page, id) for id in ("before", "after"))
    assert high_after < 0.7 * high_before and low_after > 0.5 * high_before > 0

    page.click("#listen")
    page.get_by_text("Playing, 8 ms behind").wait_for()
    page.click("#stop")
    page.get_by_text("Stopped.").wait_for()
