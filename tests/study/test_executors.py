import gc
import itertools
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import pytest

from edropout.study import TrialError, compare
from tests.study.made_up import GRID, TWO, falling, noise, plain

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = {"arms": TWO, "grid": GRID, "seeds": 3}


def noisy(trial):
    return falling(0.2 + 0.01 * noise(trial))


def test_the_order_of_finishing_changes_nothing():
    with ThreadPoolExecutor(3) as pool:
        assert compare(noisy, grid=GRID, executor=pool).rows() == compare(noisy, grid=GRID).rows()


def test_a_workers_failure_names_its_trial():
    with ThreadPoolExecutor(2) as pool, pytest.raises(TrialError, match=r"test, seed 3.*Zero"):
        compare(lambda trial: falling(1 / (trial.seed - 3)), executor=pool)


def test_a_pool_that_is_shut_down_ends_the_study():
    def stop(*_):
        pool.shutdown(wait=False, cancel_futures=True)
        pool.turn.release()

    with OneAtATime() as pool, pytest.raises(TrialError, match="Cancelled"):
        compare(plain, executor=pool, on_run=stop)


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
    with LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
        report = compare(train, out=tmp_path / "out", executor=client.get_executor(), **SMALL)
    assert (tmp_path / "killed").exists()
    assert report.rows() == compare(plain, **SMALL).rows()
    assert list(Counter((tmp_path / "finished").read_text().splitlines()).values()) == [1] * 12


@pytest.mark.filterwarnings("ignore")  # its debug executor leaves log files open
def test_submitit(tmp_path):
    import submitit

    executor = submitit.AutoExecutor(tmp_path / "logs", cluster="debug")
    report = compare(plain, out=tmp_path / "out", executor=executor, **SMALL)
    assert report.rows() == compare(plain, **SMALL).rows()
    del executor
    logging.getLogger("submitit").handlers.clear()
    gc.collect()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pool_that_forks_after_jax_has_started_fails_at_once():
    jax.numpy.ones(2).block_until_ready()
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ValueError, match="spawn"),
    ):
        compare(plain, executor=pool)


def test_a_pool_that_forks_before_jax_has_started_works(tmp_path):
    script = """
import concurrent.futures, multiprocessing, sys, jax
from edropout.study import _figures, compare
_figures.save_figures = lambda *_: []
def train(trial):
    yield {"step": 1, "error": trial.dropout(jax.random.key(0), jax.numpy.ones(2)).sum()}
def mine(key, x, rate): return x * rate
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    report = compare(train, arms={"a": mine}, seeds=1, executor=pool, out=sys.argv[1])
assert report.rows()[0]["error"] == 1
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=300)


class OneAtATime(ThreadPoolExecutor):
    """Hands back each result only when the last has been taken, as slow runs do."""

    def __init__(self):
        super().__init__(1)
        self.turn = threading.Semaphore(1)

    def submit(self, function, *arguments):
        return super().submit(lambda: self.turn.acquire() and function(*arguments))


def test_the_parents_work_is_linear_in_the_grid():
    def calls(points):
        count = itertools.count()
        with OneAtATime() as pool:
            sys.setprofile(lambda *_: next(count))
            try:
                report = compare(
                    lambda trial: [{"step": 1, "error": abs(trial.settings["x"] - 5)}],
                    arms=["standard"],
                    grid={"x": range(points)},
                    seeds=1,
                    executor=pool,
                    on_run=lambda *_: pool.turn.release(),
                )
                str(report)
            finally:
                sys.setprofile(None)
        return next(count)

    assert calls(300) < 15 * calls(30)
