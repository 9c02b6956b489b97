"""Files of every format version stay here unchanged. Beside each set are the scores that its release gave."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from widemargin import load, save
from widemargin.storage.model_file import VERSION

FIXTURES = Path(__file__).parent / "fixtures"
FILES = sorted(FIXTURES.glob("v*/*.wm"))


def test_every_version_has_files():
    assert {path.parent.name for path in FILES} == {f"v{version + 1}" for version in range(VERSION)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file_gives_its_old_answers(path, tmp_path):
    recorded = {
        name: value for file in path.parent.glob("*.json") for name, value in json.loads(file.read_text()).items()
    }
    rows = (csr_matrix if "sparse" in path.stem else np.array)(recorded["rows"])
    save(load(path), tmp_path / "again.wm")
    for model in (load(path), load(tmp_path / "again.wm")):
        for method, expected in recorded[path.stem].items():
            if np.asarray(expected).dtype.kind == "f":
                np.testing.assert_allclose(getattr(model, method)(rows), expected, rtol=1e-9, atol=1e-9)
            else:
                assert getattr(model, method)(rows).tolist() == expected
