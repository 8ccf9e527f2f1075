"""The commands."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from edropout import __version__
from edropout._environment import describe_slurm_gpus, has_fast_bfloat16
from edropout._errors import InputError
from edropout.cli import _options as options
from edropout.cli._display import (
    say,
    show_answers,
    show_claims,
    show_outlook,
    show_plan,
    show_reports,
    show_result,
    watch,
)
from edropout.cli._process import join_cluster
from edropout.cli._workers import jobs_for, workers
from edropout.data import (
    IMAGE_SOURCES,
    SPARSE_SOURCES,
    download_images,
    download_sparse,
    read_libsvm,
)
from edropout.paper import (
    DEMO_TASKS,
    PUBLISHED,
    RECIPES,
    Plan,
    find_recipe,
    find_study,
    published_studies_in,
    report_on,
    reproductions,
    run_demo_task,
    write_claims,
)
from edropout.runs import CHECKPOINT_SECONDS, Result, RunFolder, with_changes
from edropout.study import claim_collection, write_curves
from edropout.training import (
    LinearSettings,
    Settings,
    devices_for,
    images_for,
    train_linear,
    train_network,
)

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
def demo(context: typer.Context, out: options.Out = None) -> None:
    """Compare tuned standard and evolutional dropout on two made-up tasks."""
    claim_collection(out := out or _RUNS / "demo-made-up", {"study": "demo"})
    say("Tuning standard and evolutional dropout alike, then testing both on ten fresh splits.")
    say("This takes about a minute on two cores.")
    with workers(jobs_for(len(DEMO_TASKS)) if _may_spawn(context) else 1) as pool:
        list((pool.map if pool else map)(functools.partial(run_demo_task, out), DEMO_TASKS))
    show_answers(*report_on(out))
    say("We made up this data to show a win and a loss. docs/results.md has real data.")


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
    changes = options.gather_changes(config, flags)
    settings = with_changes(find_recipe(recipe), changes)
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        join_cluster(coordinator, processes, process_id)
    out = out or _RUNS / f"{recipe}-{settings.dropout}-seed{settings.seed}"
    settings = with_changes(settings, options.fitting_evaluations(settings, changes, out))
    data = images_for(settings, data_dir, out)
    _show_devices(settings)
    with watch(f"{recipe}, {settings.dropout}", settings.steps) as on_step:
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
    with watch(f"{data.name}, {settings.dropout}", None):
        result = train_linear(settings, data, out)
    if test is None:
        say(f"There is no --test, so {data.provenance['test_size']:,} random rows were held out.")
    facts = result.facts
    edge = " (the grid's edge: try a --learning-rate beyond it)" * facts["learning_rate_at_edge"]
    say(
        f"Step size {facts['learning_rate']:g}{edge}; k = {facts['draws']:,.0f} of "
        f"d = {facts['features']:,} non-empty columns; {facts['trained_on']:,} training rows."
    )
    _conclude(out, result)


@app.command()
@options.with_setting_flags(
    Settings, LinearSettings, without=("dropout", "learning_rate", "seed", "radius")
)
def reproduce(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help=f"One of: {', '.join(PUBLISHED)}.")],
    quick: Annotated[
        bool, typer.Option("--quick", help="A short trial that is no evidence.")
    ] = False,
    tuned: Annotated[
        bool, typer.Option("--tuned", help="Run our study instead, which tunes every arm alike.")
    ] = False,
    arms: Annotated[
        str | None, typer.Option(help="The arms, with commas; all; or your own MODULE:FUNCTION.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="How many seeds to run, from 0.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="Run this seed only, as one job of many.")
    ] = None,
    learning_rates: Annotated[
        str | None, typer.Option(help="With --tuned: the step sizes, with commas.")
    ] = None,
    rates: Annotated[
        str | None, typer.Option(help="With --tuned: dropout rates to try, with commas.")
    ] = None,
    repeat_ties: Annotated[
        bool | None, typer.Option(help="With --tuned: repeat near-ties (the default).")
    ] = None,
    extend_grid: Annotated[
        bool | None, typer.Option(help="With --tuned: widen the grid at an edge (the default).")
    ] = None,
    paper_claims: options.PaperClaims = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="Runs at a time; for networks on a CPU, by default one a core."),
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
    """Redraw one of the paper's figures, and judge its claims. The same command resumes."""
    flags |= {
        "arms": options.split_list(arms),
        "seeds": options.pick_seeds(seeds, seed),
        "learning_rates": options.split_list(learning_rates),
        "rates": options.split_list(rates),
        "repeat_ties": repeat_ties,
        "extend_grid": extend_grid,
        "paper_claims": paper_claims or None,
    }
    changes = options.gather_changes(config, flags)
    plan = find_study(study, quick=quick, tuned=tuned)
    parent = _RUNS if tuned else _RUNS / "as-published"
    out = out or parent / (f"{study}-quick" if quick else study)
    if ":" in str(changes.get("arms")):
        sys.path.insert(0, str(Path.cwd()))  # for the user's module, here and in the workers
    plan = plan.changed(changes)
    if isinstance(settings := plan.settings, Settings):
        plan = plan.changed(options.fitting_evaluations(settings, changes, out))
        # Each worker holds the data, and a user's own may fill half of the memory.
        if jobs is None and _may_spawn(context) and settings.dataset in IMAGE_SOURCES:
            jobs = jobs_for(min(len(plan.arms), 2) * len(plan.seeds))
    _run_study(plan, data_dir, out, checkpoint_seconds, jobs or 1, estimate_only=estimate)


@app.command()
def report(
    folder: Annotated[
        Path, typer.Argument(help="A run's folder, a study's, or runs/as-published.")
    ],
    paper_claims: options.PaperClaims = False,
) -> None:
    """Summarise and plot whatever has finished."""
    run = RunFolder(folder)
    if not run.started and published_studies_in(folder):
        show_claims(*write_claims(folder))
    elif not run.started:
        show_reports(*report_on(folder, paper_claims=paper_claims))
    elif result := run.result():
        _conclude(folder, result)
    else:
        plot = write_curves(run)
        say("The run is unfinished." + (f" Its curves so far are in {plot}" if plot else ""))


@app.command()
def download(
    dataset: Annotated[str, typer.Argument(help=f"One of: {', '.join(_DOWNLOADS)}.")],
    data_dir: options.DataDir = None,
    source: Annotated[
        str | None,
        typer.Option(
            help="Whose copy to get: publisher or huggingface. The default is EDROPOUT_SOURCE, or "
            "else auto: Hugging Face's, or the publisher's if that fails."
        ),
    ] = None,
) -> None:
    """Fetch a data set ahead of time, for machines that are offline."""
    if dataset not in (*IMAGE_SOURCES, *SPARSE_SOURCES) and not dataset.startswith("tfds:"):
        raise InputError(f"There is no data set {dataset!r}. Choose from: {', '.join(_DOWNLOADS)}.")
    fetch = download_sparse if dataset in SPARSE_SOURCES else download_images
    for path in fetch(dataset, data_dir, source=source):
        say(str(path))


def _may_spawn(context: typer.Context) -> bool:
    """Not unasked inside someone's script, which every new process would run again."""
    return bool(context.obj)


def _show_devices(settings: Settings) -> None:
    """Say so if some of the devices will be idle, or are slow at the chosen precision."""
    if settings.dtype == "bfloat16" and not has_fast_bfloat16(jax.devices()[0]):
        say("This device only emulates bfloat16, so --dtype float32 is likely to be faster.")
    used, present = len(devices_for(settings.batch_size)), jax.device_count()
    if used < present:
        say(
            f"A batch of {settings.batch_size} does not divide among {present} devices, "
            f"so this uses {used} of them."
        )
    elif share := describe_slurm_gpus(jax.devices()):
        say(share)


def _run_study(
    plan: Plan,
    data_dir: Path | None,
    out: Path,
    interval: float,
    jobs: int,
    estimate_only: bool,
) -> None:
    if isinstance(plan.settings, Settings):
        _show_devices(plan.settings)
    reports, shown = {}, functools.partial(watch, alone=jobs == 1)
    on_cpu = isinstance(plan.settings, LinearSettings)
    with workers(jobs, on_cpu=on_cpu) as executor:
        for part in reproductions(plan, data_dir, out, shown, interval, claim=not estimate_only):
            show_plan(part)
            outlook = part.outlook(executor, jobs)
            show_outlook(outlook, plan, on_cpu=on_cpu)
            if estimate_only:
                continue
            # A lone network has a bar of its own.
            reports[part.out] = part.run(executor, show_result, progress=jobs > 1 or on_cpu)
    if out in reports:
        show_reports([reports[out]], reports[out].files)
    elif reports:
        show_reports(*report_on(out, known={path.name: each for path, each in reports.items()}))


def _conclude(out: Path, result: Result) -> None:
    data, settings = result.request.data, result.request.settings
    show_result(", ".join(filter(None, [data.get("name"), settings["dropout"]])), result)
    if "warning" in data:
        say(data["warning"])
    elif data.get("complete") is False:
        say(f"The data is a subset: {data['train_size']:,} training images.")
    write_curves(RunFolder(out))
    say(f"The run is in {out}")
    if result.diverged:
        raise InputError("The run diverged. Try a lower --learning-rate, with another --out.")
