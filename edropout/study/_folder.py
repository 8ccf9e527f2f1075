"""Where a study keeps its design and its runs, and the guards against mixing experiments."""

import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from edropout._errors import InputError
from edropout._files import write_json
from edropout.runs import (
    FORMAT,
    Code,
    Identity,
    Metrics,
    Request,
    Result,
    RunFolder,
    Wording,
    check_alike,
    check_code,
    claim_folder,
    differences_from,
    is_attended,
    locked,
    metrics_from_json,
    read_stored,
    reading,
    refuse_experiment,
    refuse_to_overwrite,
    upgraded_study,
)
from edropout.study._design import (
    DEFAULT_RATE,
    TUNED,
    Design,
    Key,
    Point,
    Study,
    design_from_json,
    digest,
    frozen,
)

_STAGES = {"tuning": "validation", "final": "test"}
_PLOTS = ("verdict", "training_and_test", "curves", "step_sizes", "evolution", "gains")
_OUTPUTS = (
    *(f"summary.{kind}" for kind in ("md", "json", "csv")),
    *(f"{name}.p[dn][fg]" for name in _PLOTS),
    "curves.csv",
    "sets",
    "run.json",
)
_MAX_NAME = 80

_Runs = Mapping[RunFolder, Request]


def claim_collection(path: Path, settings: dict[str, Any]) -> None:
    """Start, or check, a folder that holds one study for each data set, under `sets/`."""
    content = {"kind": "collection", "settings": settings}
    with locked(path, wait=True):
        claim_folder(path / "study.json", content, (*_OUTPUTS, *_STAGES), {})


class StudyFolder:
    """`study.json`, and run folders under `tuning/ARM/` and `final/ARM/`.

    Runs that were made on their own may be put here between calls. They must fit the study.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, path / "study.json"
        self._paths: dict[Key, Path] = {}
        self._taken: set[Path] = set()
        self._abandoned: list[RunFolder] = []

    def described(self) -> Study:
        """The study that is here, without its runs."""
        stored = read_stored(self._manifest, ("kind", "settings", "data", "method"))
        with reading(self._manifest):
            stored = upgraded_study(stored, self.path)
            kind = stored["kind"].removesuffix(" study")
            notes, opening = tuple(stored["notes"]), tuple(stored["opening"])
            return Study(
                design_from_json(stored["design"]),
                Identity(dict(stored["settings"]), dict(stored["data"]), kind),
                metrics_from_json(stored["metrics"]),
                Wording(stored["title"], notes, stored["method"], stored["withheld"], opening),
                stored["version"],
            )

    def read(self) -> Study:
        """The study that is here, with its runs. It needs no task or data, and writes nothing."""
        # A job records an arm before it starts a run of it, so the runs are listed first.
        runs = self._runs()
        study = self._with_runs(self.described(), runs)
        codes = [
            (key._replace(seed=0), RunFolder(self._paths[key]).codes()) for key in study.results
        ]
        check_alike(self.path, study.version, codes)
        return study

    def joined(self, wanted: Study) -> Study:
        """The study that is here, with what is wanted added to it. The folder must be `locked`.

        The folder is its experiment's while a job attends it, and once it holds any work. What a
        call has left that ended before any result binds no later one.
        """
        every_run, attended = self._runs(), is_attended(self.path)
        self._abandoned = [
            run
            for run in every_run
            if not run.holds_work and (run.failed or not attended) and not run.is_in_use
        ]
        runs = {run: every_run[run] for run in every_run if run not in self._abandoned}
        stored = self.described() if self._manifest.exists() else None
        if not (stored and (runs or attended)):
            study = self._with_runs(wanted, runs)
            if not stored:
                foreign = () if study.started or self._abandoned else _STAGES
                refuse_to_overwrite(self.path, (*_OUTPUTS, *foreign))
            return study

        keys = {
            run: _key_of(stored.design, run.path, request)
            for run, request in every_run.items()
            if _arm_of(stored.design, run.path)
        }
        changes = differences_from(_as_json(stored), _as_json(wanted), wanted.identity.defaults)
        begun = {key.arm for run, key in keys.items() if run in runs}
        changes += _changes_of_arms(stored.design, wanted.design, begun)
        if stored.metrics.name not in (wanted.metrics.name, Metrics.name):
            changes.append(f"the metric was {stored.metrics.name!r}, now {wanted.metrics.name!r}")
        # A folder without a version adopts one, but not under a job that has given none.
        may_adopt = stored.version is None and not attended
        if wanted.version not in (None, stored.version) and not may_adopt:
            changes.append(f"version was {stored.version!r}, now {wanted.version!r}")
        if changes:
            refuse_experiment(self.path, changes)
        design = wanted.design.added_to(stored.design, _proven_values(keys))
        version = stored.version if wanted.version is None else wanted.version
        return self._with_runs(replace(wanted, design=design, version=version), runs)

    def claim(self, study: Study, codes: Mapping[Key, Code], firsts: Mapping[Key, Request]) -> None:
        """Write the study that was `joined` under this same lock, unless its code has changed.

        `codes` are what the caller would now run for those keys. The `firsts` are marked as begun,
        with their code, for any job that comes before they have ended.
        """
        earlier = {}
        for key in codes.keys() & study.started:
            run = RunFolder(self._paths[key])
            # A run that has only just begun may have yet to record its hashes.
            if (found := run.codes()) or run.holds_work or not codes[key].hashes:
                check_code(self.path, [Code(study.version), *found], codes[key])
                earlier[run, key] = found
        write_json(self._manifest, {"format": FORMAT, **_as_json(study)})
        for run in self._abandoned:
            shutil.rmtree(run.path)
        for (run, key), found in earlier.items():
            run.keep_code(found, codes[key])
        for key, request in firsts.items():
            with (run := RunFolder(self._home(key))).claim(request, wait=True):
                run.keep_code([], codes[key])

    def set_unfinished_aside(self) -> Path | None:
        """If no run here has finished, move their work away, and return where to."""
        with locked(self.path, wait=True):
            begun = [run for run in self._runs() if run.holds_work]
            if is_attended(self.path) or not begun or any(run.result() for run in begun):
                return None
            aside = Path(tempfile.mkdtemp(prefix="failed-", dir=self.path))
            for run in begun:
                shutil.move(run.path, aside / run.path.relative_to(self.path))
        return aside

    def place(self, design: Design, key: Key, pick: Point | None) -> Path:
        """The run's folder. A final run at the pick is `seed-N`, and others there move aside."""
        home = self._home(key)
        if key.split == "validation":
            return self._note(key, self._paths.get(key, home))
        if key.point != pick:
            return self._paths.get(key) or Path(f"{home}-{digest(key.point)}")
        with locked(self.path, wait=True):
            if RunFolder(home).started:
                if (there := _key_of(design, home, RunFolder(home).request())) == key:
                    return home
                with locked(home, wait=True):
                    self._note(there, home.rename(f"{home}-{digest(there.point)}"))
            if self._paths.get(key, home) != home:
                self._paths[key].rename(home)
        return self._note(key, home)

    def _home(self, key: Key) -> Path:
        if key.split == "test":
            return self.path / "final" / _as_name(key.arm) / f"seed-{key.seed}"
        parts = [
            f"{'step' if name == 'learning_rate' else name}-{value}"
            for name, value in (*key.point, ("seed", key.seed))
            if (name, value) not in (("rate", DEFAULT_RATE), ("rate", None), ("seed", 0))
        ]
        path = self.path / "tuning" / _as_name(key.arm) / _as_name("_".join(parts) or "default")
        return Path(f"{path}-{digest(key)}") if path in self._taken else path

    def _note(self, key: Key, path: Path) -> Path:
        self._paths[key] = path
        self._taken.add(path)
        return path

    def _runs(self) -> _Runs:
        patterns = (f"{stage}/*/*/{name}.json" for stage in _STAGES for name in ("run", "result"))
        paths = {path.parent for pattern in patterns for path in self.path.glob(pattern)}
        return {run: run.request() for run in map(RunFolder, sorted(paths))}

    def _with_runs(self, study: Study, runs: _Runs) -> Study:
        results: dict[Key, Result] = {}
        self._paths, self._taken = {}, set()
        shared = _as_json(study)["settings"]
        for run, request in runs.items():
            key = _key_of(study.design, run.path, request)
            _refuse_stranger(study, shared, run.path, key, request)
            if result := run.result():
                # A run that an older release began ends with the settings added since.
                key = _key_of(study.design, run.path, result.request)
            if key not in results:
                self._note(key, run.path)
                results |= {key: result} if result else {}
        return replace(study, results=results, started=frozenset(self._paths))


def _arm_of(design: Design, path: Path) -> str | None:
    """The arm whose folder holds the run at `path`, if the design has it."""
    return next((arm for arm in design.arms if _as_name(arm) == path.parent.name), None)


def _key_of(design: Design, path: Path, request: Request) -> Key:
    """The key of the run that lies at `path`."""
    if (arm := _arm_of(design, path)) is None:
        raise InputError(
            f"{path} is a run of {path.parent.name!r}, which is no arm of this study. Move it "
            "away, or add the arm first."
        )
    settings = request.settings
    point = tuple((name, frozen(settings[name])) for name in design.axes(arm) if name in settings)
    return Key(arm, _STAGES[path.parents[1].name], settings["seed"], point)


def _as_name(text: str) -> str:
    """A file name that no other text has, even where letter case is ignored."""
    name = re.sub(r"[^a-z0-9._+-]|^\.|\.$", "_", text)[:_MAX_NAME]
    return name if name == text else f"{name}-{digest(text)}"


def _proven_values(keys: Mapping[RunFolder, Key]) -> set[tuple[str, Any]]:
    """The settings' values that have a finished run, and that made no run raise."""
    finished, suspect = set[tuple[str, Any]](), set[tuple[str, Any]]()
    for run, key in keys.items():
        if (run.path / "result.json").exists():
            finished.update(key.point)
        elif run.failed:
            suspect.update(key.point)
    return finished - suspect


def _as_json(study: Study) -> dict[str, Any]:
    """As it will be read back, so that a tuple equals its stored list."""
    identity, wording = study.identity, study.wording
    content = {
        "kind": f"{identity.kind} study",
        "settings": dict(identity.settings),
        "data": dict(identity.data),
        "version": study.version,
        "title": wording.title,
        "opening": wording.opening,
        "notes": wording.notes,
        "method": wording.focus,
        "withheld": wording.withheld,
        "metrics": asdict(study.metrics),
        "design": asdict(study.design),
    }
    try:
        return json.loads(json.dumps(content))
    except TypeError as error:
        raise InputError(
            f"The settings cannot be stored ({error}). Keep to text, numbers and lists, and give "
            "other values a name for train to look up."
        ) from None


def _changes_of_arms(stored: Design, wanted: Design, arms: Collection[str]) -> Iterator[str]:
    ran_at_the_default_rate = arms and not stored.own_rates and "rate" not in stored.grid
    if ran_at_the_default_rate and wanted.own_rates and "rate" not in wanted.grid:
        yield "each layer now keeps its own rate, unless the grid has the old 'rate': (0.5,)"
    for arm in wanted.arms.keys() & set(arms):
        before, now = stored.methods.get(arm, wanted.methods[arm]), wanted.methods[arm]
        if before != now:
            yield f"the arm {arm!r} was {before or 'a function'}, now {now or 'a function'}"
        own_before, own_now = (each.arm_settings.get(arm, {}) for each in (stored, wanted))
        if own_before != own_now:
            yield f"the arm {arm!r} had the settings {own_before}, now {own_now}"


def _refuse_stranger(
    study: Study, shared: Mapping[str, Any], path: Path, key: Key, request: Request
) -> None:
    """Check that the run is this study's, as it may not be after folders are merged."""
    design, settings = study.design, request.settings
    varied = {"rate", *design.axes(key.arm), *design.grid}
    if key.split == "test":
        varied.add("validation")
    shared = {name: shared[name] for name in shared if name in settings and name not in varied}
    wanted = {"kind": study.identity.kind, "settings": shared, "data": study.identity.data}
    differences = differences_from(request.identity_as_json(), wanted, {})
    if request.split != key.split:
        differences.append(f"split was {request.split!r}, now {key.split!r}")
    method_is_known = key.arm in design.methods or design.arms[key.arm] == TUNED
    if method_is_known and settings["dropout"] not in (key.arm, design.methods.get(key.arm)):
        differences.append(f"dropout was {settings['dropout']!r}, now {key.arm!r}")
    if differences:
        raise InputError(
            f"{path} is not a run of this study: {'; '.join(differences)}. "
            "Move it away, and repeat the study's command."
        )
