"""What the tuning runs say of other ways to pick the two arms' settings."""

import statistics

from edropout.runs import is_number
from edropout.study._design import Point
from edropout.study._findings import ArmReport, Study, curve_of
from edropout.study._report._cells import (
    Arms,
    Row,
    column_text,
    error_text,
    saving_text,
    setting_label,
    value_text,
    with_unit,
)
from edropout.study._speed import nearly_final_error, step_saving


def _side_by_side(study: Study, arms: Arms) -> tuple[ArmReport, ArmReport, str] | None:
    """The baseline, the arm in focus, and the setting that they were tuned over, if only one."""
    baseline, method = (arms.get(n or "") for n in (study.design.baseline, study.wording.focus))
    if not (baseline and method):
        return None
    varied = [name for name, values in baseline.tuning.axes.items() if len(values) > 1]
    return (baseline, method, varied[0]) if len(varied) == 1 else None


def equal_rows(study: Study, arms: Arms) -> list[Row]:
    """The arm in focus beside the baseline at each point that both have tried."""
    if not (found := _side_by_side(study, arms)):
        return []
    shared = sorted(found[0].tuning.tried.keys() & found[1].tuning.tried)
    return [_tuning_row(study, *found, point, point) for point in shared]


def fastest_rows(study: Study, arms: Arms) -> list[Row]:
    """The two arms, each at the point where its error is lowest on average along the curve."""
    found = _side_by_side(study, arms)
    if not found or any(arm.tuning.missing for arm in found[:2]):
        return []
    areas = [
        {p: statistics.fmean(run.errors) for p, (run, *_) in tried.items() if not run.diverged}
        for tried in (arm.tuning.tried for arm in found[:2])
    ]
    if not all(areas):
        return []
    return [_tuning_row(study, *found, *(min(area, key=area.__getitem__) for area in areas))]


def _tuning_row(
    study: Study, baseline: ArmReport, method: ArmReport, varied: str, *points: Point
) -> Row:
    usual, own = baseline.tuning.tried[points[0]][0], method.tuning.tried[points[1]][0]
    row = {
        setting_label(varied): " and ".join(
            value_text(dict(p)[varied]) for p in dict.fromkeys(points)
        )
    }
    for arm, run in ((baseline, usual), (method, own)):
        cell = "diverged" if run.diverged else error_text(study.metrics, run.error)
        row[with_unit(arm.name, study.metrics)] = cell
    sound = not (usual.diverged or own.diverged)
    saving = step_saving([(curve_of(own), curve_of(usual))], nearly_final_error) if sound else None
    row["Gain, %"] = f"{100 * (1 - own.error / usual.error):z.1f}" if sound and usual.error else "-"
    row["Steps saved, %"] = saving_text(saving, 1)
    for column in study.metrics.columns:
        if column.summary == "last":
            values = [run.metrics[-1].get(column.key) for run in (usual, own) if sound]
            cells = [column_text(column, float(v or 0)) for v in values if is_number(v)]
            row[with_unit(column.label, column)] = " and ".join(cells) or "-"
    return row
