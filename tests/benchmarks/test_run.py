import subprocess
import sys
from pathlib import Path

import pytest
from oracle import blobs
from sklearn.datasets import dump_svmlight_file

FOLDER = Path(__file__).parents[2] / "benchmarks"


def test_a_folder_gives_a_checked_table(tmp_path):
    dump_svmlight_file(*blobs(), str(tmp_path / "blobs"))
    command = [sys.executable, FOLDER / "run.py", "--folder", tmp_path, "--peers", "scikit-learn"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    name, step, *_, ratio, score, violation = table.splitlines()[1].split()
    assert (name, step) == ("blobs", "fit")
    assert float(ratio) > 0
    assert float(score) > 0.7
    assert float(violation) <= 1e-3


@pytest.mark.parametrize("name", ["tiny", "svr"])
def test_the_check_notices_a_sloppy_model(name, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import contestants
    import workloads

    workload, train, _ = workloads.materialise(workloads.SMALL[name])
    model = contestants.build("scikit-learn", workload)
    assert contestants.violation(model.fit(*train), workload, *train) < 2e-3
    assert contestants.violation(model.set_params(tol=0.5).fit(*train), workload, *train) > 0.01
