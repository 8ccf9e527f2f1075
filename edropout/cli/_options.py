"""Options that several commands share, and a flag for every setting."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from edropout._errors import InputError
from edropout.runs import read_config, stored_setting
from edropout.training import Settings, from_first

_STEPS_PER_EVALUATION = 50  # one evaluation on CIFAR costs about 25 steps
_FEWEST_EVALUATIONS = 5  # as a verdict on speed needs


def _at_home(path: Path | None) -> Path | None:
    """A shell leaves the ~ in --out=~/runs."""
    return path and path.expanduser()


DataDir = Annotated[
    Path | None, typer.Option(help="Where the data's files are, or should be downloaded to.")
]
Out = Annotated[
    Path | None,
    typer.Option(help="The folder to write; by default under runs/.", callback=_at_home),
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings. Flags override it.")]
PaperClaims = Annotated[
    bool,
    typer.Option("--paper-claims", help="Put the paper's CIFAR-100 claims to other data too."),
]
CheckpointSeconds = Annotated[float, typer.Option(min=0, help="The time between checkpoints.")]

_Command = Callable[..., None]


def with_setting_flags(
    *kinds: type, without: Collection[str] = ()
) -> Callable[[_Command], _Command]:
    """Show Typer a command's `**flags` as one option for each field of the settings classes."""
    fields: dict[str, Any] = {}
    for kind in kinds:
        for field in dataclasses.fields(kind):
            if field.name not in without:
                fields.setdefault(field.name, field)

    def decorate(command: Any) -> _Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_as_parameter(field) for field in fields.values()]
        command.__signature__ = signature.replace(parameters=own + added)
        command.__annotations__ |= {each.name: each.annotation for each in added}
        return command

    return decorate


def _as_parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    help, words = field.metadata["help"], field.metadata["words"]
    if field.metadata["limit"] == "choice":
        help += f" One of: {', '.join(words)}."
    kind: Any = field.type if field.type in (int, float, bool) else str
    option = typer.Option(help=help, rich_help_panel="Settings", show_default=False)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def gather_changes(config: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The settings of the file, overridden by the flags that were given."""
    given = {name: value for name, value in flags.items() if value is not None}
    return (read_config(config) if config else {}) | given


def fitting_evaluations(settings: Settings, changes: dict[str, Any], out: Path) -> dict[str, int]:
    """Score a shortened run less often, unless the user or its folder says how often."""
    if "steps" not in changes or "evaluations" in changes:
        return {}
    fitting = max(_FEWEST_EVALUATIONS, settings.steps // _STEPS_PER_EVALUATION)
    stored = from_first(lambda: stored_setting(out, "evaluations"))
    return {"evaluations": stored or min(fitting, settings.evaluations)}


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def split_list(text: str | None) -> list[float | str] | None:
    if text is None:
        return None
    return [number_or_word(item.strip()) for item in text.split(",") if item.strip()]


def pick_seeds(count: int | None, only: int | None) -> int | list[int] | None:
    if None not in (count, only):
        raise InputError("Give --seeds for several seeds or --seed for one, not both.")
    return count if only is None else [only]
