"""A write that fails leaves what was there, and a bad path is named."""

import resource
import signal
from contextlib import contextmanager

import pytest

import gate8
import sample_graphs
from gate8.files import write_file, write_folder


@contextmanager
def files_end_at(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_save_that_fails_midway_leaves_the_old_file(tmp_path):
    (tmp_path / "net.g8").write_text("old")
    model = sample_graphs.model()
    with pytest.raises(gate8.Error, match="net.g8: cannot be written"), files_end_at(1000):
        model.save(tmp_path / "net.g8")
    assert contents(tmp_path) == {"net.g8": "old"}


def test_no_file_of_a_folder_changes_unless_all_can(tmp_path):
    write_folder(tmp_path / "a/b", {"first": "old"})
    with pytest.raises(gate8.Error, match="second"), files_end_at(1000):
        write_folder(tmp_path / "a/b", {"first": "new", "second": bytes(2000)})
    with pytest.raises(gate8.Error, match="plain file name"):
        write_folder(tmp_path / "a/b", {"first": "new", "../second": ""})
    assert contents(tmp_path / "a/b") == {"first": "old"}


def test_a_link_and_the_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_file(link, "new")
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o640)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent/net.g8", "make the folder absent"),
        (".", "cannot be written"),
        ("net.onnx", "export_onnx"),
        ("", "not a path"),
        (None, "expected a path"),
    ],
)
def test_a_bad_path_is_an_error(tmp_path, monkeypatch, path, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gate8.Error, match=message):
        sample_graphs.model().save(path)
    assert not contents(tmp_path)
