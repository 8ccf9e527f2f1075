"""Score a rule on the measures of `theory.diagnose` against the recorded map.

A task counts as helped if the odds scheme is better than standard dropout, with its whole interval.
The rule is about fixed features, so the tasks on hidden layers play no part.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

from edropout import theory
from experiments.map.tables import TABLE_TASKS
from experiments.recording import record, recorded


def likely_to_help(found: theory.Diagnosis) -> bool:
    """Fixed before the held-out tasks ran. Among very uneven features the small ones drown."""
    return 0.2 <= found.evenness <= 0.9 and found.link >= 0.35


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    data_dir = parser.parse_args().data_dir
    rows = {}
    for name, task in TABLE_TASKS.items():
        if not task.on_hidden and (result := recorded(f"map/{name}")):
            found = theory.diagnose(*task.load(data_dir).sample())
            rows[name] = asdict(found) | {
                "likely_to_help": likely_to_help(found),
                "helped": result["arms"]["evolutional-odds"]["outcome"] == "better",
                "held_out": task.held_out,
            }
            print(name, rows[name])
    scores = {}
    for half, held_out in (("choosing", False), ("held_out", True)):
        own = [row for row in rows.values() if row["held_out"] == held_out]
        right = sum(row["likely_to_help"] == row["helped"] for row in own)
        scores[half] = {"right": right, "helped": sum(r["helped"] for r in own), "tasks": len(own)}
    print(scores)
    record("prediction", {"scores": scores, "tasks": rows})


if __name__ == "__main__":
    main()
