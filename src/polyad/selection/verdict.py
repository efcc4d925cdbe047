"""From the evidence to a rank, with its reasons.

The recommendation is the highest rank that has a proof. Real data seldom reaches a floor of noise,
and weak or rare components do not replicate, so either will do.
"""

from collections.abc import Sequence

from polyad.selection.evidence import Evidence

ABOVE_NOISE = 1.5  # times what a component gains from noise
WELL_ABOVE_NOISE, FAR_ABOVE_NOISE = 3.0, 5.0
DEGENERATE = -0.85  # the congruence below which two components cancel
CONSISTENT, DOUBTFUL = 80.0, 50.0  # core consistencies, in per cent
AGREEING = 0.95  # the factor match score between starts
REPLICATED, NEARLY_REPLICATED = 0.95, 0.9  # the match of each component between halves
_RECOGNISED = 0.8  # the same between the first and last samples, which may differ in kind
_ABSENT = 0.3  # the same, for a component that only one half has
# Shares of the held-out error of the rank below. A component in one slice cannot be predicted.
_MUCH_BETTER, _WORSE = 0.8, 1.02
_NEGLIGIBLE = 1e-5  # a held-out error too small to improve on
_TOO_SMALL = 0.5  # the loss that a fit of mere noise reaches only in few cells
_CLIFF = 10  # times the next gain
_EXPLAINED = 3  # higher ranks whose objections are given

_NOISE = "the fit gains no more than it would from fitting noise"


def decide(evidence: Sequence[Evidence]) -> tuple[int, bool, list[str]]:
    """Of ranks in rising order, the one to use, whether the evidence for it is clear, and why."""
    by_rank = {each.rank: each for each in evidence}
    against = {each.rank: _objections(each, by_rank.get(each.rank + 1)) for each in evidence}
    proven = [rank for rank, objections in against.items() if not objections]
    is_settled = any(_is_floor(each, by_rank.get(each.rank + 1)) for each in evidence)
    if _is_promising(last := evidence[-1]) and not is_settled:
        proven, against[last.rank] = [last.rank], []
    gaining = [each.rank for each in evidence if _may_gain(each) and not _is_degenerate(each)]
    rank = max(proven or gaining or [0 if 1 in by_rank else evidence[0].rank])
    if rank:
        reasons = [_support(by_rank[rank])]
        doubts = [f"at rank {rank} too, {objection}" for objection in against[rank]]
        doubts += _untried(by_rank[rank], by_rank)
        doubts = doubts if against[rank] else doubts + _doubts(by_rank[rank], by_rank)
    else:
        reasons, doubts = [], _doubts_of_nothing(evidence)
    higher = [each for each in against if each > rank][:_EXPLAINED]
    reasons += [f"At rank {each}, {_listed(against[each])}." for each in higher]
    if doubts:
        reasons.append(f"The evidence is unclear: {_listed(doubts)}.")
    return rank, not doubts, reasons


def _objections(rank: Evidence, following: Evidence | None) -> list[str]:
    """Nothing, if the rank has any one proof."""
    if rank.signal_to_white == 0 and rank.is_exact:
        return ["a lower rank already fits exactly" if rank.rank > 1 else "there is nothing to fit"]
    if rank.is_saturated:
        return ["the model has as many parameters as the data has cells"]
    if not rank.signal_to_white > ABOVE_NOISE:
        return [_NOISE]
    no_better = f"held-out data is predicted no better than at rank {rank.rank - 1}"
    if rank.is_cross_validated and not _predicts(rank):
        return [no_better]
    if _replicates(rank) or _is_floor(rank, following) or _is_sound(rank):
        return []
    found = [] if _gains(rank) else [f"{_NOISE} like the residuals"]
    if rank.split_half < REPLICATED:
        found.append(f"a component does not replicate (match {rank.split_half:.2f} between halves)")
    elif rank.far_halves < _RECOGNISED:
        found.append(
            f"the first and last samples differ on a component (match {rank.far_halves:.2f})"
        )
    elif _predicts_worse(rank):
        found.append(no_better)
    found += _flaws(rank)
    if rank.core_consistency < DOUBTFUL and not rank.split_half < REPLICATED:
        found.append(f"core consistency is {_per_cent(rank.core_consistency)}")
    return found or ["the gain is too small to stand alone"]


def _gains(rank: Evidence) -> bool:
    """A component that one half lacks altogether is most often a few wild cells, and needs more."""
    return rank.signal_to_noise > (WELL_ABOVE_NOISE if rank.split_half < _ABSENT else ABOVE_NOISE)


def _may_gain(rank: Evidence) -> bool:
    return _gains(rank) or rank.signal_if_more > WELL_ABOVE_NOISE


def _is_promising(rank: Evidence) -> bool:
    """Whether a rank may be below the true one, where fits differ in which components they find."""
    is_sound = rank.core_consistency >= CONSISTENT and not _is_degenerate(rank)
    return is_sound and rank.signal_if_more > WELL_ABOVE_NOISE


def _predicts(rank: Evidence) -> bool:
    return rank.held_out_error < rank.previous_held_out_error


def _predicts_worse(rank: Evidence) -> bool:
    return rank.held_out_error > _WORSE * rank.previous_held_out_error


def _replicates(rank: Evidence) -> bool:
    """Whether independent halves find every component, and predict each other no worse for it."""
    is_independent = not rank.far_halves < _RECOGNISED
    is_found = rank.split_half >= REPLICATED and not _is_degenerate(rank)
    return is_found and is_independent and not _predicts_worse(rank)


def _is_floor(rank: Evidence, following: Evidence | None) -> bool:
    """Whether gains fall to those of noise after this rank, so that it is the one needed."""
    if rank.is_exact or following is None or _gains(following) or _goes_on(rank, following):
        return rank.is_exact
    is_multilinear = rank.interaction <= 1 and rank.signal_to_noise > 2 * following.signal_to_noise
    return _gains(rank) and (is_multilinear or rank.signal_to_noise > FAR_ABOVE_NOISE)


def _goes_on(rank: Evidence, following: Evidence) -> bool:
    """Whether the next rank looks like a true one, whose gain further components hide."""
    is_alike = following.signal_if_more > max(WELL_ABOVE_NOISE, rank.signal_if_more / _CLIFF)
    return is_alike or _is_promising(following)


def _is_sound(rank: Evidence) -> bool:
    """Whether a rank gains, with components that neither interact, cancel nor vary by start."""
    is_multilinear = rank.core_consistency >= DOUBTFUL or rank.interaction <= 1
    is_validated = rank.is_cross_validated and rank.signal_to_noise > WELL_ABOVE_NOISE
    return _gains(rank) and (is_multilinear or is_validated) and not _flaws(rank)


def _is_degenerate(rank: Evidence) -> bool:
    return rank.status == "diverging" or rank.degeneracy < DEGENERATE


def _flaws(rank: Evidence) -> list[str]:
    """Signs that the components are not unique."""
    found = []
    if _is_degenerate(rank):
        found.append(f"components diverge or cancel (lowest congruence {rank.degeneracy:.2f})")
    if rank.stability < AGREEING and not rank.split_half >= REPLICATED:
        found.append(f"the best starts find different components (match {rank.stability:.2f})")
    return found


def _untried(chosen: Evidence, tried: dict[int, Evidence]) -> list[str]:
    if chosen.rank == min(tried) > 1 and not _may_gain(chosen):
        return ["lower ranks were not tried"]
    if chosen.is_exact or _is_floor(chosen, tried.get(chosen.rank + 1)):
        return []
    if chosen.rank == max(tried):
        return [f"{chosen.rank} is the highest rank that was tried, so try higher ones"]
    skipped = sorted(set(range(chosen.rank, max(tried))) - tried.keys())
    return [f"rank {rank} was not tried" for rank in skipped[:1]]


def _doubts(chosen: Evidence, tried: dict[int, Evidence]) -> list[str]:
    found, following = [], tried.get(chosen.rank + 1)
    if (flaws := _flaws(chosen)) and (following or chosen.is_exact):
        found.append(f"this many are needed, but {_listed(flaws)}, which a constraint may cure")
    if chosen.split_half < NEARLY_REPLICATED and not chosen.is_exact:
        found.append(f"the halves differ on a component (match {chosen.split_half:.2f})")
    if not (chosen.split_half >= NEARLY_REPLICATED or chosen.is_exact):
        if chosen.signal_to_noise < WELL_ABOVE_NOISE:
            found.append("the last component barely stands out from the noise")
        if chosen.core_consistency < CONSISTENT and chosen.interaction > 1:
            found.append(f"core consistency is {_per_cent(chosen.core_consistency)}")
    if chosen.status == "max_iter":
        found.append("this fit stopped at max_iter")
    if (
        following
        and following.signal_to_white > ABOVE_NOISE
        and following.split_half >= NEARLY_REPLICATED
        and not following.far_halves < _RECOGNISED
    ):
        found.append(f"rank {following.rank} nearly replicates (match {following.split_half:.2f})")
    elif (
        following and following.held_out_error < _MUCH_BETTER * chosen.held_out_error > _NEGLIGIBLE
    ):
        found.append(f"rank {following.rank} predicts held-out data much better")
    higher = [each for each in tried.values() if each.rank > chosen.rank]
    higher = [
        each for each in higher if each.signal_to_white > WELL_ABOVE_NOISE or each.is_saturated
    ]
    share = 0.5 if following and _goes_on(chosen, following) else 0.25
    if better := [each.rank for each in higher if each.loss < share * chosen.loss]:
        found.append(f"rank {better[0]} leaves far less error, so structure remains")
    elif large := [each.rank for each in higher if each.signal_to_noise > WELL_ABOVE_NOISE]:
        found.append(f"rank {large[0]} gains much more than noise would")
    return found


def _doubts_of_nothing(evidence: Sequence[Evidence]) -> list[str]:
    if any(map(_may_gain, evidence)):
        return ["the data holds more than noise, but such components do not describe it"]
    if any(each.signal_to_white > ABOVE_NOISE for each in evidence):
        return ["the data holds noise that is not white, or more components than were tried"]
    if evidence[-1].loss < _TOO_SMALL < evidence[0].previous_loss:
        return ["the data is too small to tell noise from more components than were tried"]
    return []


def _support(chosen: Evidence) -> str:
    facts = [
        "fits exactly" if chosen.is_exact else f"explains {_explained(chosen.loss)} of the data"
    ]
    if chosen.rank > 1:
        facts[0] += f" (rank {chosen.rank - 1} explains {_explained(chosen.previous_loss)})"
    if chosen.split_half >= NEARLY_REPLICATED:
        facts.append(
            f"is found in both halves of the samples (worst match {chosen.split_half:.3f})"
        )
    elif chosen.stability >= AGREEING:
        facts.append(f"is found again from other starts (match {chosen.stability:.4f})")
    if chosen.rank > 1 and _predicts(chosen):
        facts.append("predicts held-out data better")
    if chosen.rank > 1 and chosen.core_consistency >= DOUBTFUL:
        facts.append(f"has a core consistency of {_per_cent(chosen.core_consistency)}")
    return f"Rank {chosen.rank} {_listed(facts)}."


def _explained(loss: float) -> str:
    return f"{1 - loss:.{2 if loss > 1e-4 else 6}%}"


def _per_cent(consistency: float) -> str:
    return f"{consistency:.1f}%" if consistency > -100 else "far below zero"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])}, and {parts[-1]}"
