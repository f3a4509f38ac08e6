"""The .g8 file and the saved state, against docs/reference/format.md."""

import os
import struct
import threading
import zlib

import numpy as np
import pytest

import gate8
import sample_graphs
from gate8.graph import Graph, Node, Port, ports_of
from sample_graphs import PINNED


def number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def text(value):
    return value.encode() + b"\0"


def sealed(body, magic=b"\x89G8M\r\n\x1a\n", version=1):
    checked = struct.pack("<Q", 24 + len(body)) + body
    return magic + struct.pack("<II", version, zlib.crc32(checked)) + checked


def by_the_specification(
    values=3, nodes=1, rank=1, op="Mul", name=b"x\0", operand=2, dtype=1, size=2, padding=b"\0"
):
    """y = x * [3, 5], written from docs/reference/format.md. The arguments are ways to spoil it."""
    body = number(values) + number(nodes)
    body += b"\1" + name + b"\1\1\0\1" + number(rank) + b"\1" + text("n") + b"\2"
    body += b"\1" + text("y") + b"\1\3\0" + b"\0"
    body += text(op) + text("scale") + b"\2\1" + number(operand) + b"\1\3" + b"\0\0"
    body += text("x") + b"\0" + text("factors") + b"\1" + number(dtype) + b"\1" + number(size)
    body += padding * (-len(body) % 8) + struct.pack("<2f", 3, 5)
    return sealed(body + text("y") + b"\0")


def test_a_file_written_from_the_specification_runs_and_is_saved_alike():
    model = gate8.load(by_the_specification())
    assert model([1.0, 2.0]).tolist() == [3, 10]
    assert model.inputs[0].shape == ("n",)
    assert ports_of(model.engine)[0][0].example == (2,)
    assert model.to_bytes() == by_the_specification()


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        ({"nodes": 65537}, "65537 nodes are past the limit of 65536"),
        ({"values": 2**40}, "values are past the limit"),
        ({"values": 2**20}, "runs past the end"),
        ({"rank": 9}, "9 axes are past the limit of 8"),
        ({"size": 2**31}, "past the limit of 2147483647 elements"),
        ({"size": 2**30}, "runs past the end"),
        ({"op": "Levitate"}, "scale: .* no operator Levitate"),
        ({"name": b"\xc0\x80\0"}, "not UTF-8"),
        ({"operand": 4}, "out of range"),
        ({"operand": 3}, "scale.*read before"),
        ({"dtype": 0}, "dtype is unknown"),
        ({"dtype": 4, "size": 8}, "neither 0 nor 1"),
        ({"padding": b"\1"}, "padding"),
    ],
)
def test_a_malformed_file_with_a_good_checksum_is_refused(spoiled, message):
    with pytest.raises(gate8.Error, match=message):
        gate8.load(by_the_specification(**spoiled))


def sparse_by_the_specification(
    version=2, dtype=5, shape=(20, 50), mask=1 << 1 | 1 << 25, blocks=2
):
    """A model whose output is a constant of 2 x 13 blocks, of which it keeps two."""
    body = b"\1\0\0\1" + text("y") + b"\5\1\0\0"
    body += text("y") + b"\2" + number(dtype) + number(len(shape)) + b"".join(map(number, shape))
    last = np.zeros((16, 4), np.int8)
    last[:4, :2] = -3
    kept = bytes(range(1, 65)) + last.tobytes()
    return sealed(body + mask.to_bytes(4, "little") + kept[: 64 * blocks], version=version)


def test_a_sparse_weight_is_stored_as_specified():
    expected = np.zeros((20, 50), np.int8)
    expected[:16, 4:8], expected[16:, 48:] = np.arange(1, 65).reshape(16, 4), -3
    model = gate8.load(sparse_by_the_specification())
    np.testing.assert_array_equal(model(), expected)
    assert model.to_bytes() == sparse_by_the_specification()


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        ({"version": 1}, "out of range"),
        ({"dtype": 1}, "no matrix of integer weights"),
        ({"shape": (1000,)}, "no matrix of integer weights"),
        ({"shape": (0, 4)}, "no matrix of integer weights"),
        ({"shape": (2**15, 2**15)}, "runs past the end"),
        ({"mask": 1 | 1 << 26}, "a block past its last"),
        ({"blocks": 1}, "runs past the end"),
        ({"mask": 1}, "bytes follow"),
    ],
)
def test_a_malformed_sparse_weight_is_refused(spoiled, message):
    with pytest.raises(gate8.Error, match=message):
        gate8.load(sparse_by_the_specification(**spoiled))


@pytest.mark.parametrize("precision", ["dynamic", "int4", "int16"])
def test_only_a_sparse_model_needs_version_2_and_it_keeps_its_weights(precision):
    assert sample_graphs.model(precisions=[precision]).to_bytes()[8] == 1
    model = sample_graphs.model([sample_graphs.pruned], [precision])
    assert model.to_bytes()[8] == 2
    before, after = (Graph.of(one.engine) for one in (model, gate8.load(model.to_bytes())))
    for name, constant in before.constants.items():
        assert bytes(constant.data) == bytes(after.constants[name].data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda good: b"", "truncated"),
        (lambda good: good[:-1], "truncated"),
        (lambda good: good[:16] + struct.pack("<Q", 2**63) + good[24:], "truncated"),
        (lambda good: good[:-1] + b"\1", "corrupt"),
        (lambda good: good + b"\0", "corrupt"),
        (lambda good: good[:8] + b"\3" + good[9:], "newer gate8.*version is 3"),
        (lambda good: b"PK\3\4" + good, "not a gate8 model.*PyTorch checkpoint"),
        (lambda good: good.replace(b"\r\n", b"\n"), "not a gate8 model.*as text"),
    ],
)
def test_each_damage_is_told_apart_and_names_the_file(tmp_path, damage, message):
    path = tmp_path / ("long" * 60) / "broken.g8"
    path.parent.mkdir()
    path.write_bytes(damage(by_the_specification()))
    with pytest.raises(gate8.Error, match=f"broken.g8: .*{message}"):
        gate8.load(path)


@pytest.mark.parametrize("size", [0, 1, 7, 1023, 1024, 4001, 4096, 70_003])
def test_the_checksum_is_zlibs_and_data_is_aligned(size):
    data = np.random.default_rng(size).integers(1, 256, size, np.uint8)
    graph = Graph(outputs=[Port("data", "uint8")], constants={"data": data})
    file = gate8.Model(graph.build()).to_bytes()
    assert file == sealed(file[24:])
    assert (len(file) - size) % (64 if size >= 1024 else 8) == 0
    np.testing.assert_array_equal(gate8.load(file)(), data)


def test_names_and_attributes_survive():
    starts = [-(2**63), -65, -1, 0, 63, 64, 2**63 - 1]
    node = Node("Transpose", ["größe"], ["y"], {"perm": starts}, "层.😀")
    graph = Graph([Port("größe", "float32", (None, "é"))], [Port("y", "float32")], nodes=[node])
    engine = graph.build()
    assert Graph.of(gate8.load(gate8.Model(engine).to_bytes()).engine) == Graph.of(engine)


def test_the_same_model_gives_the_same_bytes_under_any_kernel_set(kernel_set):
    kept = (PINNED / "version1.g8").read_bytes()
    assert gate8.load(kept).to_bytes() == kept
    assert sample_graphs.model().to_bytes() == sample_graphs.model().to_bytes()


@pytest.mark.parametrize("file", sorted(PINNED.glob("*.g8")), ids=lambda file: file.stem)
def test_pinned_files_give_their_bits(file, kernel_set):
    expected, model = dict(np.load(file.with_suffix(".npz"))), gate8.load(file)
    stream = model.stream()
    stream.restore_state(file.with_suffix(".state").read_bytes())
    outputs = stream.run({spec.name: expected.pop(spec.name) for spec in model.inputs})
    assert list(outputs) == list(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(outputs[name].view("u4"), value.view("u4"), name)


def test_a_saved_state_is_as_specified():
    stream = sample_graphs.model([sample_graphs.cells]).stream()
    names = [spec.name for spec in stream.model.states]
    magic = b"\x89G8S\r\n\x1a\n"
    assert stream.save_state() == sealed(b"\0\4" + b"".join(map(text, names)), magic)
    stream.run(sample_graphs.inputs())
    body = b"\1\4"
    for name, value in stream.state.items():
        body += text(name) + b"\1\2\2\x08"
        body += bytes(-len(body) % 8) + value.tobytes()
    assert stream.save_state() == sealed(body, magic)


def test_a_model_loads_from_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    model = sample_graphs.model()
    writer = threading.Thread(target=model.save, args=[tmp_path / "pipe"])
    writer.start()
    assert gate8.load(tmp_path / "pipe").to_bytes() == model.to_bytes()
    writer.join()
