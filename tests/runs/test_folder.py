import json

import pytest

from edropout._errors import InputError
from edropout.runs import FolderBusyError, Request, RunFolder, defaults_of
from edropout.training import Settings

DATA = {"sha256": "abc"}


def request(steps=5, data=DATA, kind="network"):
    return Request(kind, vars(Settings(steps=steps)), data, defaults=defaults_of(Settings()))


def claim(path, steps=5, data=DATA, kind="network"):
    with RunFolder(path).claim(request(steps, data, kind)):
        pass


def test_changed_work_is_refused_by_name(tmp_path):
    claim(tmp_path)
    claim(tmp_path)
    with pytest.raises(InputError, match="steps was 5, now 6"):
        claim(tmp_path, steps=6)
    with pytest.raises(InputError, match="hash was abc, now abd"):
        claim(tmp_path, data={"sha256": "abd"})
    with pytest.raises(InputError, match="kind was network, now linear"):
        claim(tmp_path, kind="linear")


def test_a_setting_newer_than_the_folder_had_its_default(tmp_path):
    claim(tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["settings"]["momentum"], stored["settings"]["steps"]
    (tmp_path / "run.json").write_text(json.dumps(stored))
    claim(tmp_path, steps=Settings().steps)
    with pytest.raises(InputError, match="steps was 6000"):
        claim(tmp_path)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with (
        RunFolder(tmp_path).claim(request()),
        pytest.raises(FolderBusyError),
    ):
        claim(tmp_path)


@pytest.mark.parametrize(
    "name", ["run.json", "result.json", "metrics.jsonl", "curves.png", "study.json"]
)
def test_the_users_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=name):
        claim(tmp_path)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        RunFolder(tmp_path).result()


def test_out_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="another --out"):
        claim(tmp_path / "file")
