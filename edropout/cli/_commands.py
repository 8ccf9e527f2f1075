"""The commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from edropout import __version__
from edropout._errors import InputError
from edropout.cli import _options as options
from edropout.cli._display import Display, say, show_report
from edropout.cli._process import join_cluster
from edropout.data import (
    IMAGE_SOURCES,
    SPARSE_SOURCES,
    download_images,
    download_sparse,
    load_images,
    read_libsvm,
)
from edropout.runs import RunFolder, with_changes
from edropout.study._plans import STUDIES, Plan, demo_study, find_study
from edropout.study._report import plot_run_folder, write_report
from edropout.study._reproduce import studies_of
from edropout.training._linear import LinearSettings, train_linear
from edropout.training._loop import CHECKPOINT_SECONDS
from edropout.training._loop import train as train_network
from edropout.training._recipes import RECIPES, Settings, find_recipe

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_RUNS = Path("runs")
_DOWNLOADS = [*(name for name in IMAGE_SOURCES if name != "digits"), *SPARSE_SOURCES]


def _cluster_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Several processes")


def _show_version(asked: bool) -> None:
    if asked:
        say(f"edropout {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train and compare the dropouts of Li, Gong and Yang (2016)."""


@app.command()
def demo(out: options.Out = None) -> None:
    """Compare standard and evolutional dropout on bundled digits, with no download."""
    _run_study(demo_study(), None, out or _RUNS / "demo", CHECKPOINT_SECONDS)


@app.command()
@options.with_setting_flags(Settings)
def train(
    recipe: Annotated[str, typer.Argument(help=f"One of: {', '.join(RECIPES)}.")],
    data_dir: options.DataDir = None,
    out: options.Out = None,
    config: options.Config = None,
    checkpoint_seconds: options.CheckpointSeconds = CHECKPOINT_SECONDS,
    distributed: Annotated[bool, _cluster_option("Join a cluster that JAX can detect.")] = False,
    coordinator: Annotated[str | None, _cluster_option("The first process's HOST:PORT.")] = None,
    processes: Annotated[int | None, _cluster_option("How many processes there are.")] = None,
    process_id: Annotated[int | None, _cluster_option("Which one this is, from 0.")] = None,
    **flags: Any,
) -> None:
    """Train one network; the same command resumes. docs/command-line.md has the defaults."""
    settings = with_changes(find_recipe(recipe), options.gather_changes(config, flags))
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        join_cluster(coordinator, processes, process_id)
    out = out or _RUNS / f"{recipe}-{settings.dropout}-seed{settings.seed}"
    data = load_images(settings.dataset, data_dir)
    with Display().running(f"{recipe}, {settings.dropout}", settings.steps) as on_step:
        result = train_network(
            settings, data, out, on_step=on_step, checkpoint_seconds=checkpoint_seconds
        )
    if result is not None:
        _conclude(out, result)


@app.command()
@options.with_setting_flags(LinearSettings)
def linear(
    train_file: Annotated[Path, typer.Argument(help="A LIBSVM file, plain or compressed.")],
    test: Annotated[
        Path | None, typer.Option(help="The test file. Without it a fifth is held out.")
    ] = None,
    zero_based: Annotated[
        bool | None,
        typer.Option(
            "--zero-based/--one-based", help="The first index; by default 0 if it occurs."
        ),
    ] = None,
    out: options.Out = None,
    config: options.Config = None,
    **flags: Any,
) -> None:
    """Train logistic regression with dropout on a LIBSVM file."""
    if flags["learning_rate"] is not None:
        flags["learning_rate"] = options.number_or_word(flags["learning_rate"])
    settings = with_changes(LinearSettings(), options.gather_changes(config, flags))
    data = read_libsvm(train_file, test, zero_based=zero_based)
    out = out or _RUNS / f"{data.name}-{settings.dropout}-seed{settings.seed}"
    with Display().running(f"{data.name}, {settings.dropout}", None):
        result = train_linear(settings, data, out)
    if test is None:
        say(f"There is no --test, so {data.provenance['test_size']:,} random rows were held out.")
    edge = (
        " (the grid's edge: try a --learning-rate beyond it)"
        if result["learning_rate_at_edge"]
        else ""
    )
    say(
        f"Step size {result['learning_rate']:g}{edge}; k = {result['draws']:,.0f} of "
        f"d = {result['features']:,} non-empty columns; {result['trained_on']:,} training rows."
    )
    _conclude(out, result)


@app.command()
@options.with_setting_flags(
    Settings, LinearSettings, without=("dropout", "learning_rate", "seed", "radius")
)
def reproduce(
    study: Annotated[str, typer.Argument(help=f"One of: {', '.join(STUDIES)}.")],
    quick: Annotated[
        bool, typer.Option("--quick", help="A short trial that is no evidence.")
    ] = False,
    arms: Annotated[str | None, typer.Option(help="The arms to run, with commas.")] = None,
    seeds: Annotated[int | None, typer.Option(help="How many seeds to run, from 0.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="Run this seed only, as one job of many.")
    ] = None,
    learning_rates: Annotated[
        str | None, typer.Option(help="The grid of step sizes, with commas.")
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only say how long it takes.")
    ] = False,
    data_dir: options.DataDir = None,
    out: options.Out = None,
    config: options.Config = None,
    checkpoint_seconds: options.CheckpointSeconds = CHECKPOINT_SECONDS,
    **flags: Any,
) -> None:
    """Tune every arm alike, run paired seeds, and judge the paper's claims. It resumes."""
    flags |= {
        "arms": options.split_list(arms),
        "seeds": options.pick_seeds(seeds, seed),
        "learning_rates": options.split_list(learning_rates),
    }
    plan = find_study(study, quick=quick).changed(options.gather_changes(config, flags))
    out = out or _RUNS / (f"{study}-quick" if quick else study)
    _run_study(plan, data_dir, out, checkpoint_seconds, estimate_only=estimate)


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A study's or a run's folder.")]) -> None:
    """Summarise and plot whatever has finished."""
    run = RunFolder(folder)
    if not run.started:
        show_report(*write_report(folder))
    elif result := run.result():
        _conclude(folder, result)
    else:
        plot = plot_run_folder(run)
        say("The run is unfinished." + (f" Its curves so far are in {plot}" if plot else ""))


@app.command()
def download(
    dataset: Annotated[str, typer.Argument(help=f"One of: {', '.join(_DOWNLOADS)}.")],
    data_dir: options.DataDir = None,
) -> None:
    """Fetch a data set ahead of time, for machines that are offline."""
    if dataset not in (*IMAGE_SOURCES, *SPARSE_SOURCES) and not dataset.startswith("tfds:"):
        raise InputError(f"There is no data set {dataset!r}. Choose from: {', '.join(_DOWNLOADS)}.")
    fetch = download_sparse if dataset in SPARSE_SOURCES else download_images
    for path in fetch(dataset, data_dir):
        say(str(path))


def _run_study(
    plan: Plan, data_dir: Path | None, out: Path, interval: float, estimate_only: bool = False
) -> None:
    for study in studies_of(plan, data_dir, out, interval, claim=not estimate_only):
        say(f"Study {plan.name}, data {study.task.data.name}, folder {study.folder.path}")
        study.run(Display(), estimate_only=estimate_only)
    if not estimate_only:
        show_report(*write_report(out))


def _conclude(out: Path, result: dict[str, Any]) -> None:
    Display().finished(f"{result['data']['name']}, {result['settings']['dropout']}", result)
    if result["data"].get("complete") is False:
        say(f"The data is a subset: {result['data']['train_size']:,} training images.")
    plot_run_folder(RunFolder(out))
    say(f"The run is in {out}")
    if result["diverged"]:
        raise InputError("The run diverged. Try a lower --learning-rate, with another --out.")
