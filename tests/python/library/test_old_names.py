"""The names in pickles of earlier releases still lead somewhere."""

import importlib
import pickle
import pkgutil

import pytest

from gate8 import old_names
from gate8.reporting import Report


@pytest.mark.parametrize(("old", "new"), old_names.MEMBERS.items())
def test_a_pickle_finds_a_class_by_its_old_name(old, new):
    if ".torch." in old:
        pytest.importorskip("torch")
    module, _, name = old.rpartition(".")
    assert pickle.loads(f"c{module}\n{name}\n.".encode()) is pkgutil.resolve_name(new)


@pytest.mark.parametrize(("old", "new"), old_names.MODULES.items())
def test_a_module_that_moved_forwards_to_the_new_one(old, new):
    if ".torch." in old:
        pytest.importorskip("torch")
    members = vars(importlib.import_module(new))
    name = next(name for name in members if not name.startswith("_"))
    assert getattr(importlib.import_module(old), name) is members[name]
    assert not hasattr(importlib.import_module(old), "never_existed")


def test_a_report_that_was_pickled_without_measurements_has_none():
    report = Report([])
    del vars(report)["snr_db"], vars(report)["notes"]
    assert vars(pickle.loads(pickle.dumps(report))) == {"layers": [], "snr_db": {}}
