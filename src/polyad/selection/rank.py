"""`polyad.select_rank`."""

import functools
import html
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.backend import ArrayLike
from polyad.selection.blocks import survey_coupled
from polyad.selection.evidence import Evidence
from polyad.selection.fronts import ROUNDING, elbow
from polyad.selection.surveys import survey_cp, survey_parafac2
from polyad.selection.verdict import decide
from polyad.system import checks, extras
from polyad.system.checks import Mode

_SHOWN_ROWS = 20  # of a table in a notebook


@dataclass(frozen=True, eq=False, repr=False)
class RankStudy:
    """Models of several ranks, and the one to use.

    Attributes
    ----------
    rank
        The recommended rank, or 0 if no component stands out from the noise.
    reasons
        Why, in sentences.
    is_clear
        False if the evidence leaves doubt. The last of `reasons` then says what.
    models
        The best model of each rank.
    elbow
        For compression: the rank after which a component buys the least, compared with before.
    """

    rank: int
    is_clear: bool
    reasons: list[str]
    models: dict[int, Any]
    elbow: int
    _evidence: list[Evidence] = field(kw_only=True)

    @property
    def model(self) -> Any:
        """The model of the recommended rank, or None if that is 0."""
        return self.models.get(self.rank)

    def smallest_rank(self, max_error: float) -> int:
        """The lowest rank tried whose relative error is at most `max_error`."""
        bound, errors = checks.error_bound(max_error), _errors(self._evidence)
        if min(errors) > bound:
            raise ValueError(
                f"No rank that was tried reaches a relative error of {bound:g}: the least is "
                f"{min(errors):.4g}. Try ranks above {max(self.models)}."
            )
        return list(self.models)[int(np.argmax(errors <= bound))]

    @functools.cached_property
    def table(self) -> Any:
        """A DataFrame of the evidence, with a row for each rank."""
        pd, errors, models = extras.pandas(), _errors(self._evidence), self.models.values()
        evidence = pd.DataFrame(self._evidence).set_index("rank")
        table = evidence[
            ["signal_to_noise", "signal_to_white", "core_consistency", "stability", "degeneracy"]
        ].copy()
        table.insert(0, "relative_error", errors)
        table.insert(1, "explained_variance", 1 - errors**2)
        table["parameters"] = [model.n_parameters for model in models]
        table["compression_ratio"] = [model.compression_ratio for model in models]
        table["status"] = evidence["status"]
        deviances = [model.info.deviance for model in models]
        if None not in deviances:
            table.insert(2, "deviance", deviances)
        return table.join(
            evidence[["held_out_error", "split_half", "far_halves"]].dropna(axis=1, how="all")
        )

    @functools.cached_property
    def starts(self) -> Any:
        """A DataFrame of every start: its error where it stopped, and its match with the best."""
        rows = [
            (each.rank, start, error, match)
            for each, model in zip(self._evidence, self.models.values(), strict=True)
            if model.info is not None
            for start, error, match in zip(itertools.count(), model.info.start_errors, each.matches)
        ]
        columns = ["rank", "start", "relative_error", "match"]
        return extras.pandas().DataFrame(rows, columns=columns).set_index(columns[:2])

    @property
    def headline(self) -> str:
        """The recommendation in a sentence."""
        doubt = "" if self.is_clear else ", but the evidence is unclear"
        if not self.rank:
            return f"No component stands out from the noise{doubt}."
        return f"Use rank {self.rank}{doubt}."

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(f"- {reason}" for reason in self.reasons)])

    def _repr_html_(self) -> str:
        return summary_html(self.headline, self.reasons, self.table)


def summary_html(headline: str, reasons: list[str], table: Any) -> str:
    """A study as notebooks show it."""
    items = "".join(f"<li>{html.escape(reason)}</li>" for reason in reasons)
    grid = table.to_html(float_format="{:.4g}".format, max_rows=_SHOWN_ROWS)
    return f"<p><b>{html.escape(headline)}</b></p><ul>{items}</ul>{grid}"


def select_rank(
    x: ArrayLike,
    ranks: Iterable[int] = range(1, 6),
    *,
    model: str = "cp",
    starts: int | str = "auto",
    held_out: bool = False,
    split_half: bool | None = None,
    mode: Mode = 0,
    **cp: Any,
) -> RankStudy:
    """Fit a model at several ranks, and recommend the highest that the evidence supports.

    Parameters
    ----------
    x
        A tensor, as for `cp`.
    ranks
        The ranks to try. Include at least one more than you expect.
    model
        ``"cp"``; or ``"parafac2"`` or ``"coupled"``, with `x` and options as those take them.
    starts
        How many starts to run at each rank. By default five, or as many as `cp` would run where
        there are holes, weights, constraints or another loss.
    held_out
        Also cross-validate each rank in five folds, and refuse one that predicts no better.
    split_half
        Whether to fit the even and the odd samples apart, and compare them. By default that is done
        for dense data with 8 or more samples, at each rank that gains more than white noise would.
    mode
        That of the samples.
    **cp
        Other options of `cp`, such as `constraints`, `loss` or `mask`.

    Returns
    -------
    RankStudy
        Fits that diverge are evidence, so they are in its table and give no warning.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, 20, 3)))
    >>> polyad.select_rank(x + 0.1 * rng.standard_normal(x.shape)).rank
    3
    """
    ranks = checks.rank_list(ranks)
    if not isinstance(cp.get("init", ""), str):
        raise ValueError("select_rank tries several ranks, so init cannot be a model.")
    if checks.one_of(model, "model", ("cp", "parafac2", "coupled")) == "coupled":
        if held_out or split_half:
            raise ValueError("held_out and split_half cannot be used with model='coupled'.")
        survey = survey_coupled(x, ranks, starts=starts, **cp)
    elif model == "parafac2":
        survey = survey_parafac2(x, ranks, held_out, split_half, mode, starts=starts, **cp)
    else:
        survey = survey_cp(x, ranks, held_out, split_half, mode, starts=starts, **cp)
    models, evidence, eps = survey
    bend = ranks[elbow(np.array(ranks), _errors(evidence), eps**ROUNDING)[0]]
    return RankStudy(*decide(evidence), models, bend, _evidence=evidence)


def _errors(evidence: list[Evidence]) -> np.ndarray:
    return np.sqrt([each.loss for each in evidence])
