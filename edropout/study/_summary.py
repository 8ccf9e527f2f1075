"""From whatever has finished in a study's folder to the content of summary.json."""

from typing import Any

import numpy as np

from edropout._arms import LINEAR_ARMS, NETWORK_ARMS
from edropout._errors import InputError
from edropout.runs import FORMAT, differences_from
from edropout.study import _statistics as statistics
from edropout.study._folder import StudyFolder
from edropout.study._plans import BASELINE, MATCHED
from edropout.study._statistics import Outcome

_KNOWN_ARMS = list(dict.fromkeys(["none", BASELINE, MATCHED, *NETWORK_ARMS, *LINEAR_ARMS]))
_CURVES = ("train_loss", "test_error", "noise", "silent")


def summarize(folder: StudyFolder) -> dict[str, Any]:
    manifest = folder.manifest()
    present = folder.arms()
    names = [arm for arm in _KNOWN_ARMS if arm in present] + sorted(present - set(_KNOWN_ARMS))
    for arm in names:
        _refuse_strangers(folder, manifest, arm)
    results = {arm: _finished(folder, arm) for arm in names}
    baseline = {seed: outcome for seed, (_, outcome) in results.get(BASELINE, {}).items()}
    grid = manifest["settings"]["learning_rates"]
    arms = {
        arm: _tuning(folder, arm, grid)
        | _scores(results[arm], baseline, len(folder.final_runs(arm)))
        for arm in names
    }
    runs = [result for finished in results.values() for result, _ in finished.values()]
    return {
        **manifest,
        "format": FORMAT,
        "devices": sorted({result["device"] for result in runs}),
        "commits": sorted({result["commit"] for result in runs if result["commit"]}),
        "verdicts": _verdicts(manifest, arms),
        "arms": arms,
    }


def _refuse_strangers(folder: StudyFolder, manifest: dict[str, Any], arm: str) -> None:
    """Check that the arm's runs are this study's, as they may not be after folders are merged."""
    shared = manifest["settings"] | {"dropout": BASELINE if arm == MATCHED else arm}
    grid = shared.pop("learning_rates")
    for name in ("study", "quick", *(["rate"] if arm == MATCHED else [])):
        del shared[name]
    expected = [(folder.tuning_run(arm, step), {"learning_rate": step}) for step in grid]
    best = folder.best_learning_rate(arm, grid)
    final = {"validation": 0.0} | ({} if best is None else {"learning_rate": best})
    expected += [(run, final) for run in folder.final_runs(arm)]
    for run, own in expected:
        if run.started:
            stored = run.manifest()
            wanted = {"kind": stored["kind"], "settings": shared | own, "data": manifest["data"]}
            if differences := differences_from(stored, wanted, shared):
                raise InputError(
                    f"{run.path} is not a run of this study: {'; '.join(differences)}. "
                    "Move it away, and repeat the study's command."
                )


def _finished(folder: StudyFolder, arm: str) -> dict[int, tuple[dict[str, Any], Outcome]]:
    finished = {}
    for run in folder.final_runs(arm):
        if result := run.result():
            error = 1.0 if result["diverged"] else result["test_error"]
            outcome = Outcome(
                error,
                result["diverged"],
                result["steps"],
                result["seconds_per_step"],
                run.metrics(),
            )
            finished[result["settings"]["seed"]] = result, outcome
    return dict(sorted(finished.items()))


def _tuning(folder: StudyFolder, arm: str, grid: list[float]) -> dict[str, Any]:
    best = folder.best_learning_rate(arm, grid)
    return {
        "learning_rate": best,
        "at_edge": len(grid) > 1 and best in (grid[0], grid[-1]),
        "tuning": [
            {"learning_rate": step} | {key: result[key] for key in ("validation_error", "diverged")}
            for step in grid
            if (result := folder.tuning_run(arm, step).result())
        ],
    }


def _scores(
    finished: dict[int, tuple[dict[str, Any], Outcome]], baseline: dict[int, Outcome], started: int
) -> dict[str, Any]:
    outcomes = {seed: outcome for seed, (_, outcome) in finished.items()}
    errors = [outcome.error for outcome in outcomes.values()]
    pairs = [(outcome, baseline[seed]) for seed, outcome in outcomes.items() if seed in baseline]
    return {
        "rate": next((result["settings"]["rate"] for result, _ in finished.values()), None),
        "seeds": list(outcomes),
        "unfinished": started - len(outcomes),
        "diverged": [seed for seed, outcome in outcomes.items() if outcome.diverged],
        "test_errors": errors,
        "mean_error": float(np.mean(errors)) if errors else None,
        "error_spread": float(np.std(errors, ddof=1)) if len(errors) > 1 else None,
        "pairs": len(pairs),
        "gain": statistics.relative_gain(pairs) if pairs else None,
        "to_final_error": statistics.step_saving(pairs, "error") if pairs else None,
        "to_midway_error": statistics.step_saving(pairs, "midway_error") if pairs else None,
        "curves": _curves([run.metrics for run in outcomes.values() if not run.diverged]),
    }


def _curves(runs: list[list[dict[str, Any]]]) -> dict[str, Any]:
    """Each metric's mean and standard deviation over the seeds that ran to the end."""
    runs = [lines for lines in runs if lines and len(lines) == max(map(len, runs))]
    if not runs:
        return {}
    curves: dict[str, Any] = {"step": [line["step"] for line in runs[0]]}
    for name in (*_CURVES, "probability_quantiles"):
        if name in runs[0][0]:
            values = np.array([[line[name] for line in lines] for lines in runs])
            curves[name] = {"mean": values.mean(0).round(5).tolist()}
            if name in _CURVES:
                curves[name]["spread"] = values.std(0, ddof=int(len(runs) > 1)).round(5).tolist()
    return curves


def _verdicts(manifest: dict[str, Any], arms: dict[str, Any]) -> dict[str, dict[str, str]]:
    method = arms.get(manifest["method"], {})
    claims = {
        "over 10% better": ("gain", statistics.CLAIMED_GAIN),
        "over 50% faster": ("to_final_error", statistics.CLAIMED_SAVING),
    }
    verdicts = {}
    for claim, (measure, claimed) in claims.items():
        word, reason = statistics.judge(method.get(measure), claimed, method.get("pairs", 0))
        if manifest["settings"]["quick"]:
            word, reason = statistics.UNDECIDED, "a quick run is no evidence on the paper's claim"
        elif word != statistics.UNDECIDED and (doubt := _doubt(manifest, arms, word, measure)):
            word, reason = statistics.UNDECIDED, f"{reason}, but {doubt}"
        verdicts[claim] = {"verdict": word, "reason": reason}
    return verdicts


def _doubt(manifest: dict[str, Any], arms: dict[str, Any], word: str, measure: str) -> str | None:
    """Why an interval on one side of a claim still does not settle it."""
    settings, method = manifest["settings"], manifest["method"]
    loser = BASELINE if word == statistics.SUPPORTED else method
    if arms[BASELINE]["diverged"]:
        return "standard dropout diverged, so it is no baseline"
    if len(settings["learning_rates"]) == 1:
        return "the step size was not tuned"
    if arms[loser]["at_edge"]:
        return f"{loser} might do better beyond the edge of the grid"
    if measure == "gain":
        return None
    if settings["evaluations"] < statistics.MIN_EVALUATIONS:
        return f"speed takes {statistics.MIN_EVALUATIONS} evaluations to measure"
    gain = arms[method]["gain"]
    if word == statistics.SUPPORTED and gain and gain["high"] < 0:
        return f"{method} then ends with a higher error"
    return None
