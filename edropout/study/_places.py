"""Which folder each run of a study has."""

import re
from pathlib import Path

from edropout._errors import InputError
from edropout.runs import Request, RunFolder, locked
from edropout.study._design import DEFAULT_RATE, Design, Key, Point, digest, frozen

STAGES = {"tuning": "validation", "final": "test"}
_MAX_NAME = 80


class Places:
    """The folders of the runs that have begun, and names for those to come."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._paths: dict[Key, Path] = {}
        self._taken: set[Path] = set()

    def keys(self) -> frozenset[Key]:
        return frozenset(self._paths)

    def note(self, key: Key, path: Path) -> None:
        self._paths[key] = path
        self._taken.add(path)

    def place(self, design: Design, key: Key, pick: Point | None) -> Path:
        """The run's folder. A final run at the pick is `seed-N`, and others there move aside."""
        arm = _as_name(key.arm)
        if key.split == "validation":
            if key not in self._paths:
                path = self._root / "tuning" / arm / _tuning_name(key)
                self.note(key, Path(f"{path}-{digest(key)}") if path in self._taken else path)
            return self._paths[key]
        home = self._root / "final" / arm / f"seed-{key.seed}"
        if key.point != pick:
            return self._paths.get(key) or Path(f"{home}-{digest(key.point)}")
        with locked(self._root, wait=True):
            if RunFolder(home).started:
                if (there := key_of(design, home, RunFolder(home).request())) == key:
                    return home
                with locked(home, wait=True):
                    self.note(there, home.rename(f"{home}-{digest(there.point)}"))
            if self._paths.get(key, home) != home:
                self._paths[key].rename(home)
        self.note(key, home)
        return home


def arm_of(design: Design, path: Path) -> str | None:
    """The arm whose folder holds the run at `path`, if the design has it."""
    return next((arm for arm in design.arms if _as_name(arm) == path.parent.name), None)


def key_of(design: Design, path: Path, request: Request) -> Key:
    """The key of the run that lies at `path`."""
    if (arm := arm_of(design, path)) is None:
        raise InputError(
            f"{path} is a run of {path.parent.name!r}, which is no arm of this study. Move it "
            "away, or add the arm first."
        )
    settings = request.settings
    point = tuple((name, frozen(settings[name])) for name in design.axes(arm) if name in settings)
    return Key(arm, STAGES[path.parents[1].name], settings["seed"], point)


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
