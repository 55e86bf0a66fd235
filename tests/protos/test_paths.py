import pytest

from opsmith.errors import FileError
from opsmith.files.reading import local_path


def test_paths_in_a_folder_that_has_gone(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert local_path(tmp_path) == str(tmp_path)
    with pytest.raises(FileError, match="current folder no longer exists"):
        local_path("model")
