"""What `compare` returns."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from edropout.study._analysis import analyse
from edropout.study._findings import Study
from edropout.study._report._formats import as_html, as_plain_text
from edropout.study._report._text import Section, describe


class Look(NamedTuple):
    """Which figures a report has, what their legends call each arm, and which arms are dashed."""

    plots: tuple[str, ...] = ("verdict", "curves", "step_sizes", "evolution")
    labels: Mapping[str, str] = {}
    dashed: Collection[str] = ()


class Report:
    """The outcome of a study. Print it, or let a notebook show it.

    Attributes:
        picks: Each arm's chosen settings.
        verdicts: For each arm but the baseline, the verdict on each claim: `"supported"`,
            `"not supported"` or `"too little evidence"`.
        files: What was written, if there is a folder.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.arms = study, analyse(study)
        self.files: list[Path] = []
        self.picks = {
            name: study.design.settings(arm.tuning.pick)
            for name, arm in self.arms.items()
            if arm.tuning.pick is not None
        }
        self.verdicts = {
            name: {claim: found.verdict for claim, found in arm.verdicts.items()}
            for name, arm in self.arms.items()
            if name != study.design.baseline
        }

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict for each arm, as in summary.csv. What is not known yet is None.

        The keys are `arm`, `error`, `error_spread`, `seeds`, `diverged`, `at_edge`, each claim and
        each setting. `gain` and `steps_saved` have the ends of their intervals under `_low` and
        `_high`. `outcome` is `"better"`, `"worse"`, `"no difference"` or `"unclear"`. If it is
        unclear, about `more_seeds` would settle it.
        """
        rows = []
        for name, arm in self.arms.items():
            row: dict[str, Any] = {"arm": name, "error": arm.mean_error}
            for measure, estimate in (("gain", arm.gain), ("steps_saved", arm.saving)):
                for suffix, end in (("", "mean"), ("_low", "low"), ("_high", "high")):
                    row[measure + suffix] = getattr(estimate, end, None)
            row |= {
                "error_spread": arm.error_spread,
                "seeds": len(arm.finals),
                "diverged": len(arm.diverged),
                "at_edge": ", ".join(arm.tuning.edges),
            }
            for claim in self.study.design.claims:
                row[claim] = self.verdicts.get(name, {}).get(claim)
            for setting in self.study.design.varied:
                column = f"picked_{setting}" if setting in row else setting
                row[column] = self.picks.get(name, {}).get(setting)
            for part in ("outcome", "more_seeds"):
                if part in row:  # a setting of that name
                    row[f"picked_{part}"] = row[part]
                row[part] = getattr(arm.outcome, part, None)
            rows.append(row)
        return rows

    @property
    def section(self) -> Section:
        return describe(self.study, self.arms)

    @property
    def look(self) -> Look:
        return Look()

    @property
    def summary_extras(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return as_plain_text(self.section)

    def _repr_html_(self) -> str:
        return as_html(self.section)
