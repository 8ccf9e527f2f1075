"""Running a plan on its data: one image set, or each of several sparse sets."""

from collections.abc import Iterator
from pathlib import Path

from edropout.data import find_sparse_sets, load_images, read_libsvm
from edropout.study._folder import StudyFolder
from edropout.study._plans import Plan
from edropout.study._protocol import Study
from edropout.study._tasks import LinearTask, NetworkTask
from edropout.training._recipes import Settings


def studies_of(
    plan: Plan, data_dir: Path | None, out: Path, checkpoint_seconds: float, *, claim: bool = True
) -> Iterator[Study]:
    """Yield a study for each data set, loading one set at a time."""
    if isinstance(plan.settings, Settings):
        data = load_images(plan.settings.dataset, data_dir)
        yield Study(plan, NetworkTask(data, checkpoint_seconds), out)
        return
    sets, collection = find_sparse_sets(data_dir), StudyFolder(out)
    if claim:
        collection.claim(
            {"kind": "collection", "settings": {"study": plan.name, "quick": plan.quick}}, {}
        )
    for name, files in sets.items():
        yield Study(plan, LinearTask(read_libsvm(*files)), collection.member(name).path)
