from pathlib import Path

import pytest

from edropout._errors import InputError
from edropout.runs import read_config, with_changes
from edropout.training import Settings

TEXT = '# réglages\nsteps = 500\nlearning-rate = 1e-3  # small\n\ndropout = "none"\n'
UTF_8 = ["utf-8", "utf-8-sig"]


def read(folder, content):
    (folder / "run.toml").write_bytes(content)
    return read_config(folder / "run.toml")


@pytest.mark.parametrize("encoding", UTF_8)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_it_reads_as_people_save_it(tmp_path, encoding, newline):
    config = read(tmp_path, TEXT.replace("\n", newline).encode(encoding))
    assert config == {"steps": 500, "learning_rate": 0.001, "dropout": "none"}


@pytest.mark.parametrize("encoding", UTF_8)
def test_a_folders_name_keeps_its_letters(tmp_path, encoding):
    assert read(tmp_path, 'dataset = "été/猫"'.encode(encoding)) == {"dataset": "été/猫"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps = 5\nrate = 0,5", "line 2"),
        (b"[train]\nsteps = 5", "top level"),
        (b"batch_size = 4\nbatch-size = 8", "twice"),
        (b"#" * 70_000, "64 KiB"),
        (b"steps = " + b"9" * 5000, "number too long"),
        (b"seeds = [0x" + b"f" * 5000 + b"]", "seeds a number too long"),
        (b"steps = " + b"[" * 9000 + b"]" * 9000, "list too deep"),
        (b"steps = [{" + b"a." * 3000 + b"a = 1}]", "list too deep"),
        (b"arms = [[1]]", "arms .* list too deep"),
        ('dataset = "été"'.encode("cp1252"), "not UTF-8.*Save it as UTF-8"),
        ("steps = 5".encode("utf-16"), "not UTF-8"),
        ("steps = 5".encode("utf-16-le"), "save it as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("folder", ["missing", "~no-such-user"])
def test_a_missing_file_is_named(folder):
    with pytest.raises(InputError, match=r"none\.toml: No such file"):
        read_config(Path(folder, "none.toml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "Did you mean 'learning_rate'"),
        ("steps = 2.5", "whole number"),
        ("steps = true", "whole number"),
        ('flip = "no"', "true or false"),
        ("learning_rate = nan", "above 0"),
        ("rate = 50", "below 1"),
        ("dropout = 0.5", "'evolutional'"),
        ('dropout = "batchnorm"', "batchnorm recipe"),
        ("image_size = 20", "from 24"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_setting_names_the_cause(tmp_path, text, message):
    path = tmp_path / "run.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        with_changes(Settings(), read_config(path))
