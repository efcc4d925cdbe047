"""What a report shows, for each kind of subject."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from polyad import diagnostics, plot
from polyad.backend import ArrayLike
from polyad.inputs.blocks import for_each
from polyad.inputs.labels import Labels, matched_factors, strip
from polyad.inputs.losses import as_loss
from polyad.inputs.opening import kind_of
from polyad.models.model import Model
from polyad.selection.rank import RankStudy
from polyad.selection.tucker_ranks import TuckerStudy
from polyad.system import extras

_LARGEST_CORE, _MOST_CELLS = 10**6, 10**8  # beyond which a picture is not worth its time
_MOST_ROWS, _MOST_SAMPLES = 25, 200


class Picture(NamedTuple):
    """A plot as a data URL, and how to read it."""

    source: str
    caption: str
    is_wide: bool


class Section(NamedTuple):
    """A heading, with pictures and perhaps a table of text whose first row is its header."""

    title: str
    pictures: list[Picture]
    table: list[list[str]] | None = None
    marked: int | None = None
    """The row of the table's body to highlight."""


def study_section(study: RankStudy | TuckerStudy) -> Section:
    """The evidence behind a recommendation."""
    if isinstance(study, RankStudy):
        scree = "Error and core consistency. An arrow is a value below zero."
        starts = "Starts low on the left fit as well with other components."
        proof = (
            "A rank is supported by a gain above the dashed line, or by halves that match above it."
        )
        drawn = (proof, plot.evidence), (scree, plot.scree), (starts, plot.starts)
        place = list(study.models).index(study.rank) if study.rank else None
        return Section(
            "Ranks", [_picture(*each, study) for each in drawn], _cells(study.table), place
        )
    pictures = [
        _picture("Every choice of ranks, by its size.", plot.pareto, study),
        _picture("The error around the chosen ranks.", plot.error_map, study),
    ]
    front = study.pareto
    place = int((front["parameters"] < study.model.n_parameters).sum())
    first = max(place - _MOST_ROWS // 4, 0)
    shown = front.iloc[first : first + _MOST_ROWS // 2]
    return Section("Ranks", pictures, _cells(shown), place - first)


def model_sections(model: Model, x: ArrayLike, **given: ArrayLike) -> Iterator[Section]:
    """A model's components and, given its data with a `mask` and `cell_weights`, its fit."""
    pictures = []
    if any(factor is not None for factor in model.loadings()):
        pictures.append(_picture("The loadings of each mode.", plot.components, model))
    if model._members():
        pictures.append(_picture("Which blocks hold each component.", plot.shares, model))
    if model.heights:
        pictures.append(_picture("Each component in all slices.", plot.profiles, model))
    if model.has_core:
        pictures.append(_picture("The first slices of the core.", plot.core_heatmap, model))
    if model.has_components:
        own = x if as_loss(model.loss).models_the_mean else None
        pictures.append(
            _picture("Each component's share.", plot.variation, model, own, mask=given["mask"])
        )
        if x is not None and len(model[0]) ** len(model.shape) <= _LARGEST_CORE:
            caption = "In a sound model, only the superdiagonal is far from zero."
            pictures.append(_picture(caption, plot.core_elements, model, x, **given))
    if pictures:
        yield Section("Components", pictures)
    for name, table in model._other_tables().items():
        shown = "" if len(table) <= _MOST_SAMPLES else f" of the first {_MOST_SAMPLES}"
        cells = _cells(table.head(_MOST_SAMPLES).rename(columns="component {}".format))
        yield Section(name.capitalize() + shown, [], cells)
    if x is not None and (members := model._members()):
        yield from _block_sections(members, x, given)
    elif x is not None:
        yield from _fit_sections(model, x, **given)


def _block_sections(
    members: Mapping[Any, Model], x: ArrayLike, given: Mapping[str, Any]
) -> Iterator[Section]:
    """The fit of each block, on the entries that it has."""
    keys, by_block = list(members), {"x": x, **given}
    columns = (for_each(value, keys, name) for name, value in by_block.items())
    for key, own, mask, weights in zip(keys, *columns, strict=True):
        if own is not None:
            block = _on_entries_of(members[key], strip(own)[1])
            for section in _fit_sections(block, own, mask=mask, cell_weights=weights):
                yield section._replace(title=f"{section.title} of block {key}")


def _on_entries_of(block: Model, labels: Labels | None) -> Model:
    if labels is None or block.labels is None:
        return block._with(labels=None)
    own = (
        block
        if set(block.names) == set(labels.names)
        else block._with(labels=Labels(labels.names, block.labels.indexes))
    )
    factors = matched_factors(own, list(own[1]), labels, [False] * len(labels.names))
    return own._with(factors=tuple(factors), labels=labels)


def _fit_sections(model: Model, x: ArrayLike, **given: ArrayLike) -> Iterator[Section]:
    worst = 0
    if model.loadings()[0] is not None:
        table = diagnostics.outliers(model, x, **given)
        worst = int(table["residual"].argmax())
        flagged = table[table.pop("outlier")].nlargest(_MOST_ROWS, "leverage")
        caption = "Entries of the first mode past a dashed line deserve a look."
        picture = _picture(caption, plot.outliers, model, x, **given)
        yield Section("Outliers", [picture], _cells(flagged) if len(flagged) else None)
    cells = model.compression_ratio * model.n_parameters
    if cells > _MOST_CELLS or any(kind_of(strip(each)[0]) != "dense" for each in _arrays(x, model)):
        return
    pictures = [
        _picture(
            "A slice; grey cells are missing.", plot.slices, model, x, worst, mask=given["mask"]
        ),
        _picture("Residuals beside the normal law.", plot.residual_histogram, model, x, **given),
        _picture("Normal residuals would follow the line.", plot.qq, model, x, **given),
    ]
    yield Section("Residuals", pictures)


def _arrays(x: ArrayLike, model: Model) -> Iterable[ArrayLike]:
    """The data, or each slice of it where they are given apart."""
    if model.heights and isinstance(x, list | tuple | Mapping):
        return x.values() if isinstance(x, Mapping) else x
    return [x]


def _picture(caption: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Picture:
    figure, image = extras.need("matplotlib.figure", "report").Figure(), io.BytesIO()
    draw(*arguments, ax=figure, **options)
    with warnings.catch_warnings():  # the page's own text still shows such a label
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return Picture(source, caption, figure.get_figwidth() > 6)


def _cells(table: Any) -> list[list[str]]:
    header = [", ".join(str(name or "entry") for name in table.index.names)]
    header += [column.replace("_", " ") for column in table.columns]
    return [header, *([str(key), *map(_shown, row)] for key, *row in table.itertuples())]


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "–" if math.isnan(value) else f"{value:.4g}"
    return str(value)
