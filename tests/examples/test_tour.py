import re
import runpy
import sys
from pathlib import Path


def test_the_tour_shows_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tour.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tour.py"))
    said = capsys.readouterr().out
    assert "not separable" in said
    wide, narrow = map(float, re.findall(r"C = .*: margin ([\d.]+)", said))
    assert wide > narrow
    linear, quadratic, smooth, overfitted = map(float, re.findall(r"([\d.]+) held out", said))
    assert linear < overfitted < min(quadratic, smooth)
    assert len(list(tmp_path.glob("*.png"))) == 6
