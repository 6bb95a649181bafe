import sys

import pytest

from jitney.plots import Plot, PlotError


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")])
def test_a_figure_is_saved_in_the_format_of_its_name_and_its_text_stays_text(tmp_path, name, start):
    plot = Plot(tmp_path / name)
    figure = plot.figure(2, 2)
    figure.suptitle(r"$\nonsense{$")
    plot.save(figure)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", "use one of .png"), ("missing/a.png", "does not exist"), ("folder.png", "is a folder")],
)
def test_a_bad_path_is_refused_before_anything_is_drawn(tmp_path, name, message):
    (tmp_path / "folder.png").mkdir()
    with pytest.raises(PlotError, match=f"^--plot: .*{message}"):
        Plot(tmp_path / name)


def test_without_matplotlib_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(PlotError, match=r"jitney\[plot\]"):
        Plot(tmp_path / "a.png")
