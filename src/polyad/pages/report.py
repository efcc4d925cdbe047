"""`polyad.report`."""

from importlib import metadata, resources
from pathlib import Path
from typing import Any

from polyad.backend import ArrayLike
from polyad.diagnostics import relative_sse
from polyad.inputs.losses import as_loss
from polyad.models.given import as_model
from polyad.pages.sections import model_sections, study_section
from polyad.selection.rank import RankStudy
from polyad.selection.tucker_ranks import TuckerStudy
from polyad.system import extras
from polyad.system.paths import PathLike, replacing


def report(
    subject: Any,
    x: ArrayLike,
    path: PathLike,
    *,
    title: str | None = None,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
) -> Path:
    """Write one self-contained HTML page on a study or a model.

    Parameters
    ----------
    subject
        The result of `select_rank` or `select_tucker_ranks`, or a model.
    x
        The data, or None to leave out residuals and outliers.
    path
        The file to write. It is replaced only once the page is complete.
    mask, cell_weights
        Those with which the model was fitted.
    """
    environment = extras.need("jinja2", "report").Environment(autoescape=True)
    study = subject if isinstance(subject, RankStudy | TuckerStudy) else None
    sections, facts, cautions = [study_section(study)] if study else [], {}, []
    if not study or study.model is not None:
        model = as_model(study.model if study else subject, "subject")
        facts = model.summary()
        if x is not None and as_loss(model.loss).models_the_mean and not model._members():
            # x may not be the fitted data
            squared = relative_sse(model, x, mask=mask)
            facts["relative error"] = f"{squared**0.5:.4g}"
            facts["explained variance"] = f"{1 - squared:.4%}"
        problem = None if study or not model.info else model.info.problem(model.constraints)
        cautions = [problem] if problem else []
        sections += model_sections(model, x, mask=mask, cell_weights=cell_weights)
    with replacing(path) as draft:
        template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        page = environment.from_string(template).render(
            title=title,
            headline=study.headline if study else facts["model"],
            reasons=study.reasons if study else cautions,
            is_clear=getattr(study, "is_clear", True) if study else not cautions,
            facts=facts,
            sections=sections,
            version=metadata.version("polyad"),
        )
        draft.write_text(page, encoding="utf-8")
    return Path(path)
