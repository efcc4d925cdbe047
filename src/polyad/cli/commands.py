"""The commands."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import polyad
from polyad.cli import work
from polyad.cli.options import File, Fit, Input, Outputs, Run, Text, grouped, rank_each, rank_range

app = Typer(
    help="Decompose a tensor in a file. For a start: polyad select FILE --report report.html",
    add_completion=False,
    rich_markup_mode=None,  # loading Rich would double the time to help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Rank = Annotated[int, Option("--rank", "-r", help="The number of components.")]
Loss = Annotated[
    str, Option(help="gaussian, poisson, negative_binomial, bernoulli, gamma or huber.")
]
AsJson = Annotated[bool, Option("--json", help="Print them as JSON.")]
MaxError = Annotated[
    float | None, Option(help="Instead of --ranks: the largest relative error, such as 0.05.")
]


@app.command()
@grouped
def cp(
    data: Input, rank: Rank, loss: Loss = "gaussian", *, outputs: Outputs, fit: Fit, run: Run
) -> None:
    """Fit a CP (PARAFAC) model.

    Example: polyad cp samples.csv --rank 3 --out model.npz --report report.html
    """
    work.fit(partial(polyad.cp, rank=rank, loss=loss, **fit.keywords(run)), data, outputs, run)


@app.command()
@grouped
def tucker(
    data: Input,
    ranks: Annotated[Text, Option(metavar="5,9,5", help="The rank of each mode, or 'all'.")] = None,
    max_error: MaxError = None,
    loss: Loss = "gaussian",
    *,
    outputs: Outputs,
    fit: Fit,
    run: Run,
) -> None:
    """Fit a Tucker model, of given ranks or within an error.

    Example: polyad tucker samples.csv --max-error 0.05 --out model.npz
    """
    asked = _ranks_or_error(ranks, max_error) | fit.keywords(run)
    work.fit(partial(polyad.tucker, loss=loss, **asked), data, outputs, run)


@app.command()
@grouped
def parafac2(data: Input, rank: Rank, outputs: Outputs, fit: Fit, run: Run) -> None:
    """Fit PARAFAC2, for samples whose rows shift or differ in number.

    Example: polyad parafac2 chromatograms --rank 3 --nonnegative --report report.html
    """
    solve = partial(polyad.parafac2, rank=rank, **fit.keywords(run))
    work.fit(solve, data, outputs, run, ragged=True)


@app.command()
@grouped
def tensor_train(
    data: Input,
    ranks: Annotated[Text, Option(metavar="5,5,5", help="The rank of each bond.")] = None,
    max_error: MaxError = None,
    *,
    outputs: Outputs,
    run: Run,
) -> None:
    """Decompose into a tensor train, of given ranks or within an error.

    Example: polyad tensor-train field.npy --max-error 0.01 --out model.npz
    """
    asked = _ranks_or_error(ranks, max_error)
    work.fit(partial(polyad.tensor_train, **asked), data, outputs, run, chunked=False)


@app.command()
@grouped
def select(
    data: Input,
    ranks: Annotated[str, Option(help="The ranks to try, such as 1-6 or 2,4,8.")] = "1-5",
    model: Annotated[str, Option(help="cp or parafac2.")] = "cp",
    held_out: Annotated[bool, Option("--held-out", help="Also cross-validate.")] = False,
    split_half: Annotated[
        bool | None, Option(help="Compare halves of the samples at every rank, or at none.")
    ] = None,
    mode: Annotated[str, Option(help="The mode of the samples, by name or from 0.")] = "0",
    loss: Loss = "gaussian",
    *,
    outputs: Outputs,
    fit: Fit,
    run: Run,
) -> None:
    """Recommend a rank, and say why.

    Example: polyad select eem_folder --ranks 1-6 --nonnegative --report report.html
    """
    asked = fit.keywords(run)
    asked.update(held_out=held_out, split_half=split_half, model=model, mode=_mode(mode))
    asked |= {} if loss == "gaussian" else {"loss": loss}
    solve = partial(polyad.select_rank, ranks=rank_range(ranks), **asked)
    work.fit(solve, data, outputs, run, ragged=model == "parafac2")


@app.command()
@grouped
def transform(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that was saved with --out.")],
    data: Input,
    mode: Annotated[str, Option(help="The mode of the samples, by name or from 0.")] = "0",
    out: Annotated[File, Option(metavar="FILE", help="Write the scores as .csv or .xlsx.")] = None,
    *,
    run: Run,
) -> None:
    """Score new samples with a saved model.

    Example: polyad transform model.npz new.csv --out scores.csv
    """
    work.transform(model, data, _mode(mode), out, run)


@app.command()
def backends(as_json: AsJson = False) -> None:
    """List the backends that are installed."""
    names = polyad.available_backends()
    print(json.dumps({"backends": names}) if as_json else "\n".join(names))


def _mode(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdecimal() else text


def _ranks_or_error(ranks: str | None, max_error: float | None) -> dict[str, Any]:
    if (ranks is None) == (max_error is None):
        raise BadParameter("Give either --ranks or --max-error.")
    return {"ranks": rank_each(ranks), "max_error": max_error}
