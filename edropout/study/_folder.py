"""Where a study keeps its design and its runs."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from edropout._arms import LINEAR_ARMS, NETWORK_ARMS
from edropout._errors import InputError
from edropout._files import write_json
from edropout.runs import (
    FORMAT,
    About,
    Request,
    RunFolder,
    claim_folder,
    differences_from,
    locked,
    read_stored,
    reading,
)
from edropout.study._analysis import Study
from edropout.study._design import (
    CLAIMS,
    DEFAULT_RATE,
    TUNED,
    Design,
    Key,
    check_claims,
    check_grid,
    digest,
    frozen,
    rate_of,
)
from edropout.study._tuning import tune

PLOTS = ("verdict", "curves", "step_sizes", "evolution")
GAINS = "gains"
_STAGES = {"tuning": "validation", "final": "test"}
_OUTPUTS = (
    *(f"summary.{kind}" for kind in ("md", "json", "csv")),
    *(f"{name}.p[dn][fg]" for name in (*PLOTS, GAINS)),
    *_STAGES,
    "sets",
    "run.json",
)
_MAX_NAME = 80


def claim_collection(path: Path, settings: dict[str, Any]) -> None:
    """Start, or check, a folder that holds one study for each data set, under `sets/`."""
    with locked(path, wait=True):
        claim_folder(
            path / "study.json", {"kind": "collection", "settings": settings}, _OUTPUTS, {}
        )


class StudyFolder:
    """`study.json`, and run folders under `tuning/ARM/` and `final/ARM/`."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, path / "study.json"
        self._places: dict[Key, Path] = {}

    def open(self, wanted: Study, *, write: bool) -> Study:
        """Add what is wanted to the study that is here, if it is the same, and read its runs."""
        if not write:
            return self._with_runs(self._merged(wanted))
        with locked(self.path, wait=True):
            study = self._with_runs(self._merged(wanted))
            content = study.about.as_json() | {"design": asdict(study.design)}
            try:
                json.dumps(content)
            except TypeError as error:
                raise InputError(
                    f"The grid cannot be stored ({error}). Give it names for train to look up."
                ) from None
            if self.manifest.exists():
                write_json(self.manifest, {"format": FORMAT, **content})
            else:
                claim_folder(self.manifest, content, _OUTPUTS, {})
        return study

    def read(self) -> Study:
        return self._with_runs(self._stored())

    def place(self, study: Study, key: Key) -> Path:
        """The run's folder. A final run at the pick is `seed-N`; others there move aside."""
        arm = _as_name(key.arm)
        if key.split == "validation":
            if key not in self._places:
                path = self.path / "tuning" / arm / _tuning_name(key)
                taken = path in self._places.values()
                self._places[key] = path.with_name(f"{path.name}-{digest(key)}") if taken else path
            return self._places[key]
        home = self.path / "final" / arm / f"seed-{key.seed}"
        if key.point != tune(study.design, key.arm, study.results).pick:
            return self._places.get(key) or Path(f"{home}-{digest(key.point)}")
        with locked(self.path, wait=True):
            if RunFolder(home).started:
                if (there := _key_of(study.design, home, RunFolder(home).request())) == key:
                    return home
                with locked(home, wait=True):
                    self._places[there] = home.rename(f"{home}-{digest(there.point)}")
            if self._places.get(key, home) != home:
                self._places[key].rename(home)
        self._places[key] = home
        return home

    def _merged(self, wanted: Study) -> Study:
        if not self.manifest.exists():
            return wanted
        stored = read_stored(self.manifest)
        with reading(self.manifest):
            differences = differences_from(stored, wanted.about.as_json(), wanted.about.defaults)
        if differences:
            raise InputError(
                f"{self.path} was started with other settings: {'; '.join(differences)}. "
                "Repeat the first command to resume it, or choose another folder."
            )
        return replace(wanted, design=wanted.design.added_to(self._stored().design))

    def _stored(self) -> Study:
        stored = read_stored(self.manifest, ("kind", "settings", "data", "method"))
        with reading(self.manifest):
            if stored["format"] == 1:
                stored = self._from_format_1(stored)
            shared = stored["kind"], dict(stored["settings"]), dict(stored["data"])
            words = {name: stored[name] for name in ("title", "method", "withheld")}
            about = About(*shared, notes=tuple(stored["notes"]), **words)
            design = Design(**{name: stored["design"][name] for name in Design.__annotations__})
            grid, claims = check_grid(design.grid), check_claims(design.claims)
            return Study(about, replace(design, arms=dict(design.arms), grid=grid, claims=claims))

    def _from_format_1(self, stored: dict[str, Any]) -> dict[str, Any]:
        """It had one grid of step sizes, run once each, and knew its arms only by their folders."""
        settings, known = dict(stored["settings"]), NETWORK_ARMS | LINEAR_ARMS
        grid = {"learning_rate": settings.pop("learning_rates"), "rate": [settings["rate"]]}
        found = {path.parent.name: path for path in self._run_folders()}
        arms = {name: rate_of(arm) for name, arm in known.items() if name in found}
        for name in found.keys() - known:
            arms[name] = RunFolder(found[name]).request().settings["rate"]
        design = Design(arms, grid, CLAIMS, "standard", False, (), ties_to_smallest=True)
        words = {"title": About.title, "notes": (), "withheld": None}
        return stored | words | {"settings": settings, "design": asdict(design)}

    def _run_folders(self) -> list[Path]:
        patterns = (f"{stage}/*/*/{name}.json" for stage in _STAGES for name in ("run", "result"))
        return sorted({path.parent for pattern in patterns for path in self.path.glob(pattern)})

    def _with_runs(self, study: Study) -> Study:
        results, self._places = {}, {}
        for path in self._run_folders() if self.manifest.exists() else []:
            request = RunFolder(path).request()
            key = _key_of(study.design, path, request)
            _refuse_stranger(study, path, key, request)
            if key not in results:
                self._places[key] = path
                if result := RunFolder(path).result():
                    results[key] = result
        return replace(study, results=results, started=frozenset(self._places))


def _key_of(design: Design, path: Path, request: Request) -> Key:
    settings = request.settings
    arm = settings["dropout"] if request.kind == "custom" else path.parent.name
    if arm not in design.arms:
        raise InputError(
            f"{path} is a run of {arm!r}, which is no arm of this study. Move it away, or add the "
            "arm first."
        )
    point = tuple((name, frozen(settings[name])) for name in design.axes(arm) if name in settings)
    return Key(arm, _STAGES[path.parents[1].name], settings["seed"], point)


def _refuse_stranger(study: Study, path: Path, key: Key, request: Request) -> None:
    """Check that the run is this study's, as it may not be after folders are merged."""
    shared = {"split": key.split, **study.about.settings}
    if study.design.arms[key.arm] == TUNED:
        shared["dropout"] = key.arm
    if key.split == "test":
        shared["validation"] = 0
    varied = {"rate", *study.design.grid}
    wanted = {
        "kind": study.about.kind.removesuffix(" study"),
        "settings": {k: v for k, v in shared.items() if k in request.settings and k not in varied},
        "data": study.about.data,
    }
    if differences := differences_from(request.as_json(), wanted, {}):
        raise InputError(
            f"{path} is not a run of this study: {'; '.join(differences)}. "
            "Move it away, and repeat the study's command."
        )


def _tuning_name(key: Key) -> str:
    parts = [
        f"{'step' if name == 'learning_rate' else name}-{value}"
        for name, value in (*key.point, ("seed", key.seed))
        if (name, value) not in (("rate", DEFAULT_RATE), ("seed", 0))
    ]
    return _as_name("_".join(parts) or "default")


def _as_name(text: str) -> str:
    """A file name that no other text has, even where letter case is ignored."""
    name = re.sub(r"[^a-z0-9._+-]|^\.|\.$", "_", text)[:_MAX_NAME]
    return name if name == text else f"{name}-{digest(text)}"
