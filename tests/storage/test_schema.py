"""Files and pickles share one written schema."""

import copy
import dataclasses
import json
import pickle
import pickletools
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from oracle import clusters
from samples import customers
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import ShuffleSplit

import widemargin as wm
from widemargin.storage import schema

X, y = clusters(60, 3, 3)
TABLE = customers().drop("spent")
MODELS = {
    "svc": lambda: (wm.SVC(probability=True, class_weight="balanced").fit(X, y), X),
    "novelty": lambda: (wm.OneClassSVM().fit(X), X),
    "linear": lambda: (wm.LinearSVC().fit(X, y), X),
    "search": lambda: (wm.SVRCV([1], [1], [0.1], cv=ShuffleSplit(2, random_state=0)).fit(X, y), X),
    "table": lambda: (wm.AutoSVM(C=1, cv=0).fit(TABLE, "bought"), TABLE),
}


class Wider(wm.SVC):
    def __init__(self, width=1.0):
        super().__init__(gamma=1 / width)
        self.width = width


@pytest.mark.parametrize("name", MODELS)
def test_files_and_pickles_name_nothing_private(name, tmp_path):
    model, rows = MODELS[name]()
    wm.save(model, tmp_path / "model.wm")
    text = zipfile.ZipFile(tmp_path / "model.wm").read("model.json").decode()
    assert json.loads(text)["version"] == 2 and '"extras"' not in text and not re.search(r'"_\w+"|\w_":', text)
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(model)) if isinstance(word, str)}
    assert {word for word in words if word.startswith("widemargin")} == {"widemargin"}
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))


@pytest.mark.parametrize("name", schema.RECORDS)
def test_the_schema_has_every_field_of_a_record(name):
    fields = {field.name for field in dataclasses.fields(schema.class_named(name))}
    assert fields - {"accelerator"} == set(schema.keys_of(name).values())


def test_the_manual_has_every_key():
    manual = (Path(__file__).parents[2] / "docs/model-file.md").read_text()
    for name in (*schema.RECORDS, *schema.ESTIMATORS):
        assert not [word for word in (name, *schema.keys_of(name)) if f"`{word}`" not in manual]


def test_a_pickle_also_keeps_code_subclasses_and_requests():
    with sklearn.config_context(enable_metadata_routing=True):
        routed = wm.SVC().set_fit_request(sample_weight=True)
        assert copy.deepcopy(routed).get_metadata_routing().fit.requests == {"sample_weight": True}
    for model in (wm.SVC(kernel=rbf_kernel).fit(X, y), Wider(3).fit(X, y)):
        model.note = "kept"
        again = pickle.loads(pickle.dumps(model))
        assert (type(again), again.note, vars(again).keys()) == (type(model), "kept", vars(model).keys())
        assert_array_equal(again.decision_function(X), model.decision_function(X))


def test_a_file_keeps_attributes_that_the_user_added(tmp_path):
    model = wm.SVC().fit(X, y)
    model.note = {"rows": np.arange(3)}
    wm.save(model, tmp_path / "model.wm")
    assert wm.load(tmp_path / "model.wm").note["rows"].tolist() == [0, 1, 2]


def test_an_unknown_key_or_an_older_pickle_says_what_to_do():
    state = wm.SVR().fit(X, y).__getstate__()
    with pytest.raises(ValueError, match=r"'intervals'.*Upgrade"):
        wm.SVR().__setstate__(state | {"intervals": 1})
    with pytest.raises(ValueError, match=r"widemargin\.save"):
        wm.SVR().__setstate__({"C": 1.0, "_sparse": False})


def passing_on(base, **fixed):
    """A subclass whose signature lists none of its base's parameters."""

    def __init__(self, note="", **options):
        base.__init__(self, **fixed, **options)
        self.note = note

    return type("Custom", (base,), {"__init__": __init__})


def test_a_subclass_may_list_other_parameters():
    model = passing_on(wm.SVC)(C=3).fit(X, y)
    assert vars(copy.deepcopy(model)).keys() == vars(model).keys()
    assert passing_on(wm.SVCCV, Cs=[1], kernel="linear")().fit(X, y).best_estimator_.kernel == "linear"
    assert passing_on(wm.AutoSVM, C=3, cv=0)().fit(X, y).estimator_.C == 3
    with pytest.raises(ValueError, match="'C' parameter of Custom"):
        passing_on(wm.SVC)(C=-1).fit(X, y)
