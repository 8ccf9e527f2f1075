import pytest

from edropout.study._report import _figures


@pytest.fixture
def no_plots(monkeypatch):
    """They take most of a made-up study's time."""
    monkeypatch.setattr(_figures, "plot_study", lambda report, folder: [])
