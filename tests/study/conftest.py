import pytest

from edropout.study import _plots


@pytest.fixture
def no_plots(monkeypatch):
    """They take most of a made-up study's time."""
    monkeypatch.setattr(_plots, "plot_study", lambda report, folder: [])
