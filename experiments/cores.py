"""Spreading an experiment's independent parts over a CPU's cores."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import Any

from edropout.cli import prepare_process, workers


def in_parallel(work: Callable[[str], Any], names: Sequence[str], jobs: int) -> Iterator[Any]:
    """Yield each name with its result, as they finish."""
    prepare_process()
    with workers(jobs) as pool:
        if pool is None:
            yield from ((name, _quietly(work, name)) for name in names)
            return
        futures = {pool.submit(_quietly, work, name): name for name in names}
        yield from ((futures[future], future.result()) for future in as_completed(futures))


def _quietly(work: Callable[[str], Any], name: str) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "At rate=")  # tuning tries low rates on purpose
        return work(name)
