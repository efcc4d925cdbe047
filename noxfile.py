"""Project tasks. Plain `nox` runs lint, types, tests and package."""

import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests", "package"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
ROOT = Path(__file__).parent.resolve()


def group(*names: str) -> tuple[str, ...]:
    """The requirements of some dependency groups."""
    return nox.project.dependency_groups(PROJECT, *names)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and the direction of imports."""
    session.install("-e", ".", *group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with strict mypy."""
    session.install("-e", ".[all]", *group("types"))
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests and print the parity matrix."""
    session.install("-e", ".[all]", *group("test"))
    quick = {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # Tensors here are tiny, so JAX spends its time optimising code that hardly runs.
        "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
    }
    session.run("pytest", "-n", "auto", "--dist", "loadgroup", *session.posargs, env=quick)


@nox.session(reuse_venv=False)
def package(session: nox.Session) -> None:
    """Install from a wheel and from a git URL, with no extras, and run outside the checkout."""
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        sources = [str(wheel) for wheel in Path(folder).glob("*.whl")]
        if (ROOT / ".git").exists():
            sources.append(f"git+{ROOT.as_uri()}")
        for source in sources:
            session.install(source)
            with session.chdir(folder):
                session.run("python", str(ROOT / "examples" / "tongue.py"))
            session.run("python", "-m", "pip", "uninstall", "-y", "polyad", silent=True)


@nox.session(venv_backend="none")
def gpu(session: nox.Session) -> None:
    """Check and time the CUDA paths, with the libraries that this machine already has."""
    session.run("python", "-m", "benchmarks.gpu", *session.posargs)


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Time polyad beside its peers. Options go after `--`."""
    session.install("-e", ".[all]", *group("benchmarks"))
    session.run("python", "-m", "benchmarks", *session.posargs)
