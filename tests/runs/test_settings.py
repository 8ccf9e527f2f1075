import pytest

from edropout._errors import InputError
from edropout.runs import read_config, with_changes
from edropout.training import Settings

TEXT = '# réglages\nsteps = 500\nlearning-rate = 1e-3  # small\n\ndropout = "none"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_config_reads_as_people_save_it(tmp_path, encoding, newline):
    path = tmp_path / "run.toml"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_config(path) == {"steps": 500, "learning_rate": 0.001, "dropout": "none"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = 5\nrate = 0,5", "line 2"),
        ("[train]\nsteps = 5", "top level"),
        ("batch_size = 4\nbatch-size = 8", "twice"),
        ("#" * 70_000, "64 KiB"),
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
def test_bad_config_names_the_cause(tmp_path, text, message):
    path = tmp_path / "run.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        with_changes(Settings(), read_config(path))
