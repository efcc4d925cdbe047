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
    subject: Any, x: ArrayLike, path: PathLike, *, title: str | None = None, mask: ArrayLike = None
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
    """
    environment = extras.need("jinja2", "report").Environment(autoescape=True)
    study = subject if isinstance(subject, RankStudy | TuckerStudy) else None
    model = as_model(study.model if study else subject, "subject")
    facts = model.summary()
    if not as_loss(model.loss).models_the_mean:  # so it has no residuals of least squares
        x = None
    if x is not None:  # which may not be the data that was fitted
        squared = relative_sse(model, x, mask=mask)
        facts["relative error"] = f"{squared**0.5:.4g}"
        facts["explained variance"] = f"{1 - squared:.4%}"
    problem = None if study or not model.info else model.info.problem(model.constraints)
    cautions = [problem] if problem else []
    with replacing(path) as draft:
        template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        page = environment.from_string(template).render(
            title=title,
            headline=study.headline if study else facts["model"],
            reasons=study.reasons if study else cautions,
            is_clear=getattr(study, "is_clear", True) if study else not cautions,
            facts=facts,
            sections=[*([study_section(study)] if study else []), *model_sections(model, x, mask)],
            version=metadata.version("polyad"),
        )
        draft.write_text(page, encoding="utf-8")
    return Path(path)
