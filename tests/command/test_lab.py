from pathlib import Path

import pytest

from nbtensor_magics.command import lab, main


@pytest.fixture
def launches(tmp_path, monkeypatch):
    """The folder and the options of each JupyterLab that would have started."""
    monkeypatch.chdir(tmp_path)
    seen = []
    monkeypatch.setattr(lab.LabApp, "launch_instance", lambda options: seen.append((Path.cwd(), options)))
    return seen


@pytest.mark.parametrize(("given", "folder"), [([], "nbtensor-tutorials"), (["my lessons/new"], "my lessons/new")])
def test_jupyterlab_opens_on_a_copy_of_the_first_tutorial(given, folder, launches, tmp_path):
    assert main(["lab", *given, "--port", "8899"]) == 0
    assert launches == [(tmp_path / folder, ["--LabApp.default_url=/lab/tree/1-first-cell.ipynb", "--port", "8899"])]
    copies = sorted((tmp_path / folder).glob("*.ipynb"))
    assert len(copies) == 9
    assert [copy.read_bytes() for copy in copies] == [original.read_bytes() for original in lab.tutorials()]


def test_a_new_release_replaces_only_the_copies_that_nobody_changed(tmp_path, monkeypatch):
    shipped, folder = [tmp_path / name for name in ("edited", "untouched", "deleted", "own")], tmp_path / "copies"
    monkeypatch.setattr(lab, "tutorials", lambda: shipped)
    folder.mkdir()
    (folder / "own").write_text("mine")
    for path in shipped:
        path.write_text(f"old {path.name}")
    assert lab.copy_tutorials(folder) == ["own"]
    (folder / "edited").write_text("my notes")
    (folder / "deleted").unlink()
    for path in shipped:
        path.write_text(f"new {path.name}")
    assert lab.copy_tutorials(folder) == ["edited", "own"]
    assert [(folder / path.name).read_text() for path in shipped] == [
        "my notes",
        "new untouched",
        "new deleted",
        "mine",
    ]


def test_a_file_is_refused_as_the_folder(launches, capsys):
    Path("notes.ipynb").write_text("mine")
    assert main(["lab", "notes.ipynb"]) == 1
    assert capsys.readouterr().err == "nbtensor: notes.ipynb is a file. Name a folder for the tutorials.\n"
    assert not launches
