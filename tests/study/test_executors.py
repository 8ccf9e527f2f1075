import gc
import logging
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from edropout.study import TrialError, compare
from tests.study.made_up import GRID, falling, noise, plain

pytestmark = pytest.mark.usefixtures("no_plots")


def noisy(trial):
    return falling(0.2 + 0.01 * noise(trial))


def test_the_order_of_finishing_changes_nothing():
    with ThreadPoolExecutor(3) as pool:
        assert compare(noisy, grid=GRID, executor=pool).rows() == compare(noisy, grid=GRID).rows()


def test_a_workers_failure_names_its_trial():
    with ThreadPoolExecutor(2) as pool, pytest.raises(TrialError, match=r"test, seed 3.*Zero"):
        compare(lambda trial: falling(1 / (trial.seed - 3)), executor=pool)


@pytest.mark.filterwarnings("ignore")  # Dask's sockets and timers
def test_a_dask_worker_is_killed_and_no_run_is_lost_or_counted_twice(tmp_path):
    from distributed import Client, LocalCluster

    def train(trial):
        for line in plain(trial):
            yield line
            if trial.split == "test" and line["step"] == 50 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        with (tmp_path / "finished").open("a") as log:
            log.write(f"{trial}\n")

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        report = compare(train, grid=GRID, out=tmp_path / "out", executor=client.get_executor())
    assert (tmp_path / "killed").exists()
    assert report.rows() == compare(plain, grid=GRID).rows()
    assert list(Counter((tmp_path / "finished").read_text().splitlines()).values()) == [1] * 24


@pytest.mark.filterwarnings("ignore")  # its debug executor leaves log files open
def test_submitit(tmp_path):
    import submitit

    executor = submitit.AutoExecutor(tmp_path / "logs", cluster="debug")
    report = compare(plain, grid=GRID, out=tmp_path / "out", executor=executor)
    assert report.rows() == compare(plain, grid=GRID).rows()
    del executor
    logging.getLogger("submitit").handlers.clear()
    gc.collect()
