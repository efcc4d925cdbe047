"""`polyad.rescal`."""

from polyad.backend import Array, ArrayLike, compiled, namespace
from polyad.data.hosvd import Projection
from polyad.engine import driver
from polyad.inputs.models import beside
from polyad.inputs.opening import opened
from polyad.inputs.options import Options
from polyad.inputs.problem import posed
from polyad.inputs.tensor import Scaling, Tensor
from polyad.inputs.traced import with_traced_holes
from polyad.kernels.arrays import at_most
from polyad.models.given import of_kind
from polyad.models.info import described, warn_unless_converged
from polyad.models.rescal import RESCAL
from polyad.solvers import rescal as solver
from polyad.system.checks import Seed, real_number, whole_number

_CRUSHING = 10  # times the data's size: a ridge that already leaves nothing, and cannot overflow


@with_traced_holes
def rescal(
    x: ArrayLike,
    rank: int,
    *,
    ridge: float = 0.0,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    absent: str | None = None,
    init: object = "auto",
    starts: int | str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    progress: bool | None = None,
) -> RESCAL:
    """Fit RESCAL: ``x[:, :, k] ≈ A @ R[:, :, k] @ A.T``, with one `A` for every relation.

    Parameters
    ----------
    x
        Shape ``(entities, entities, relations)``. NaN marks a link that is not known.
    rank
        The number of entity components.
    ridge
        Adds ``ridge * (‖A‖² + ‖R‖²)`` to the squared error during the fit.
    init
        ``"auto"`` or ``"svd"`` for singular vectors, ``"random"``, or a RESCAL model.
    mask, cell_weights, absent, starts, tol, max_iter, seed, progress
        As for `cp`. The default `tol` is 1e-7.

    Returns
    -------
    RESCAL
        Its entities are made orthonormal after the fit, which leaves its tensor unchanged.
    """
    options = Options.among(locals())
    rank, ridge = whole_number(rank, "rank"), real_number(ridge, "ridge")
    with (
        opened(x, options) as tensor,
        options.planned(tensor, "RESCAL", solver.TOL, solver.MAX_ITER) as plan,
    ):
        _check(tensor, rank)
        tensor.warn_of_empty_slices([0, 2], tied=(0, 1))
        if not isinstance(init, str):
            given, shape = of_kind(init, RESCAL, "init").entities, (tensor.data.shape[0], rank)
            plan = plan._replace(init=beside(given, tensor, shape, "init's entities").mT)
        job = posed(tensor, plan, family := solver.RESCAL((rank, rank, None)))
        if ridge:
            scaled = _scaled_ridge(tensor.data.squared_norm, tensor.scaling, ridge)
            job = job._replace(problem=job.problem._replace(ridge=scaled))
        blocks, outcome, _ = driver.fit(job.problem, plan)
        model = family.canonical(job.problem, blocks)
        relations, entities = _for_user(model, tensor.scaling)
        facts = described(job, outcome, model.core.values, model.bases)
    warn_unless_converged(facts["info"], plan)
    return RESCAL._of(relations=relations, entities=entities, **facts)


def _check(tensor: Tensor, rank: int) -> None:
    shape = tensor.data.shape
    if len(shape) != 3 or shape[0] != shape[1]:
        raise ValueError(f"x must have shape (entities, entities, relations), not {shape}.")
    if rank > (size := shape[0]):
        raise ValueError(f"rank={rank} is more than the {size} entities. Use at most {size}.")
    if tensor.labels and not tensor.labels.indexes[0].equals(tensor.labels.indexes[1]):
        raise ValueError("The first two modes must list the same entities in the same order.")


@compiled
def _scaled_ridge(squares: Array, scaling: Scaling, ridge: float) -> Array:
    """Dividing x by s divides A and R by the cube root of s."""
    scaled = namespace(squares).full_like(squares, ridge)
    scaled = scaled if scaling.scale is None else scaled / scaling.scale ** (4 / 3)
    scaled = scaled if scaling.weight_scale is None else scaled / scaling.weight_scale
    return at_most(scaled, _CRUSHING * squares ** (2 / 3))[:, None, None]


@compiled
def _for_user(model: Projection, scaling: Scaling) -> tuple[Array, Array]:
    entities: Array = model.bases[0]
    relations = scaling.restored(model.core.in_mode_order())
    return scaling.unbatched(relations), scaling.unbatched(entities.mT)
