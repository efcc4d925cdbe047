"""What every command does around its fit: check the paths, read, write and print."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import polyad
from polyad.cli.options import Input, Outputs, Run
from polyad.system import extras
from polyad.system.paths import EXPORTS, TABLES, check_ending, writable

_CONNECT_SECONDS = 10  # for which a Dask scheduler is awaited


def fit(
    solve: Callable[[Any], Any], data: Input, outputs: Outputs, run: Run, **reading: Any
) -> None:
    """Read the data, make a model or a study of it, and write and print that."""
    _check_targets(vars(outputs).values(), [data.file])
    if outputs.export:
        check_ending(outputs.export, EXPORTS)
    for module in ("jinja2", "matplotlib") if outputs.report else ():
        extras.need(module, "cli")
    with _computing(run):
        x = _read(data, run, **reading)
        _stage(run, "Fitting")
        result = solve(x)
        model = getattr(result, "model", result)
        writers = {} if model is None else {"out": model.save, "export": model.export}
        writers["report"] = lambda path: polyad.report(result, x, path, title=data.file.name)
        written = {name: path for name in writers if (path := getattr(outputs, name))}
        for name, path in written.items():
            _stage(run, f"Writing {path}")
            writers[name](path)
    for path in filter(None, (outputs.out, outputs.export)) if model is None else ():
        print(f"Did not write {path}: rank 0 has no model.", file=sys.stderr)
    print(_json(_facts(result, model) | written) if run.json else _text(result, model, written))


def transform(saved: Path, data: Input, mode: int | str, out: Path | None, run: Run) -> None:
    """Print or write the scores of new samples."""
    from polyad.models.export import write_tables

    _check_targets([out], [saved, data.file])
    if out:
        check_ending(out, TABLES)
    with _computing(run):
        model = polyad.load(saved)
        if not hasattr(model, "transform"):
            raise ValueError(f"{saved} holds a {type(model).__name__} model, which has no scores.")
        table = _scores(model, _read(data, run, ragged=hasattr(model, "projections")), mode)
    if out:
        write_tables({str(table.index.name): table}, out)
    if run.json:
        scores = table.drop(columns="residual").to_numpy()
        print(_json({"samples": table.index, "scores": scores, "residuals": table["residual"]}))
    else:
        print(f"Wrote {out}" if out else table.to_string())


def _scores(model: Any, x: Any, mode: int | str) -> Any:
    """A row of scores for each sample, and the norm of what they leave."""
    import numpy as np

    from polyad.backend import is_array, read
    from polyad.system.checks import mode_index

    mode = mode_index(mode, len(model.shape), names=model.names or getattr(x, "dims", ()))
    scores, residuals = model.transform(x, mode), model.residuals(x, mode)
    if is_array(scores):  # a core for each sample
        cores = np.moveaxis(read(scores), mode, 0)
        scores = extras.pandas().DataFrame(cores.reshape(len(cores), -1), residuals.index)
    return scores.assign(residual=residuals.to_numpy())


@contextmanager
def _computing(run: Run) -> Iterator[None]:
    cluster = nullcontext()
    if run.scheduler:
        cluster = extras.need("distributed", "dask").Client(run.scheduler, timeout=_CONNECT_SECONDS)
    with cluster, polyad.use_backend(run.backend, run.device):
        yield


def _read(data: Input, run: Run, **reading: Any) -> Any:
    _stage(run, f"Reading {data.file}")
    options = {name: value for name, value in vars(data).items() if name != "file"}
    options["modes"] = data.modes and [name.strip() for name in data.modes.split(",")]
    if data.chunked is None:  # PARAFAC2 needs its slices in memory
        options["chunked"] = False if reading.get("ragged") else bool(run.scheduler) or None
    x = polyad.read(data.file, **options | reading)
    return {data.file.stem: x} if reading.get("ragged") and getattr(x, "ndim", 3) == 2 else x


def _check_targets(targets: Iterable[Path | None], inputs: list[Path]) -> None:
    """Refuse, before any work, to write over an input, into one, or twice to one file."""
    paths = [writable(target) for target in targets if target]
    if len(set(paths)) < len(paths):
        raise ValueError("Two outputs have the same name. Give each its own file.")
    sources = [each.expanduser() for each in inputs]
    sources += [link for folder in sources for link in folder.glob("*") if link.is_symlink()]
    for path in paths:
        existing = [each for each in (path, *path.parents) if each.exists()]
        for source in sources:
            if source.exists() and any(map(source.samefile, existing)):
                problem = f"Writing {path} would change the input {source}."
                raise ValueError(f"{problem} Write elsewhere.")


def _stage(run: Run, doing: str) -> None:
    if sys.stderr.isatty() if run.progress is None else run.progress:
        print(f"{doing} …", file=sys.stderr)


def _facts(result: Any, model: Any) -> dict[str, Any]:
    facts = {"model": None, "rank": 0} if model is None else _model_facts(model)
    if result is not model:
        facts |= {name: getattr(result, name) for name in ("is_clear", "reasons", "elbow")}
        facts["table"] = result.table.reset_index().to_dict("records")
    return facts


def _model_facts(model: Any) -> dict[str, Any]:
    sizes = ("shape", "rank", "ranks", "n_parameters", "compression_ratio")
    outcome = ["relative_error", "explained_variance", "iterations", "converged", "status"]
    outcome += [name for name in ("deviance", "ridge") if getattr(model.info, name) is not None]
    facts = {"model": type(model).__name__, "modes": model.names}
    facts |= {name: getattr(model, name) for name in sizes if hasattr(model, name)}
    return facts | {name: getattr(model.info, name) for name in outcome}


def _text(result: Any, model: Any, written: dict[str, Path]) -> str:
    if result is model:
        lines = [f"{name:20}{fact}" for name, fact in model.summary().items()]
    else:
        lines = [str(result), "", result.table.to_string(float_format="{:.4g}".format)]
    return "\n".join([*lines, *(f"Wrote {path}" for path in written.values())])


def _json(facts: dict[str, Any]) -> str:
    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(facts), default=str)
