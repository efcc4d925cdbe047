"""Project tasks. Plain `nox` runs lint, tests, docs and package."""

import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests", "docs", "package"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
ROOT = Path(__file__).parent.resolve()
PYTEST = "pytest", "-n", "auto", "--dist", "loadgroup"
QUICK = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Tensors here are tiny, so JAX spends its time optimising code that hardly runs.
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
}


def group(*names: str) -> tuple[str, ...]:
    """The requirements of some dependency groups."""
    return nox.project.dependency_groups(PROJECT, *names)


def run_installed(session: nox.Session, source: str, extra: str) -> None:
    """Install with one extra or "none", and use that outside the checkout."""
    name = "polyad" if extra == "none" else f"polyad[{extra}]"
    session.install(f"{name} @ {source}", *(group("cpu-torch") if extra == "torch" else ()))
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("python", str(ROOT / "tests" / "installed.py"), extra, str(ROOT))
    session.run("python", "-m", "pip", "uninstall", "-y", "polyad", silent=True)


def sources(session: nox.Session) -> list[str]:
    """A wheel that is built from an sdist, and the checkout as a git URL."""
    session.install("build")
    folder = Path(session.create_tmp()).resolve()
    session.run("python", "-m", "build", "--outdir", str(folder), silent=True)
    git = [f"git+{ROOT.as_uri()}"] if (ROOT / ".git").exists() else []
    return [wheel.as_uri() for wheel in folder.glob("*.whl")] + git


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and the direction of imports."""
    session.install("--no-deps", "-e", ".")
    session.install(*group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Check the source with strict mypy, run the tests and print the parity matrix."""
    session.install("-e", ".[all]", *group("test", "types"))
    if not session.posargs:  # both need every library, which is slow to install twice
        session.run("mypy")
    session.run(*PYTEST, *session.posargs, env=QUICK)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual as a site, with warnings as errors."""
    session.install(*group("docs"))
    session.run("mkdocs", "build")


@nox.session(reuse_venv=False)
def package(session: nox.Session) -> None:
    """Install from a wheel and from a git URL, with no extras."""
    for source in sources(session):
        run_installed(session, source, "none")


@nox.session(reuse_venv=False)
@nox.parametrize("extra", sorted(set(PROJECT["project"]["optional-dependencies"]) - {"all"}))
def extras(session: nox.Session, extra: str) -> None:
    """The same with one extra."""
    for source in sources(session):
        run_installed(session, source, extra)


@nox.session(reuse_venv=False)
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest release of each dependency that is allowed."""
    needs = PROJECT["project"]["optional-dependencies"] | {"": PROJECT["project"]["dependencies"]}
    pins = [each.replace(">=", "==") for name in needs if name != "cupy" for each in needs[name]]
    tools = [each for each in group("test") if not each.startswith("torch")]
    tools.append("pyparsing<3.3")  # later ones warn about that matplotlib
    session.install("-e", ".[all]", *(pin for pin in pins if "==" in pin), *tools)
    session.run(*PYTEST, *session.posargs, env=QUICK)


@nox.session(venv_backend="none")
def gpu(session: nox.Session) -> None:
    """Check and time the CUDA paths, with the libraries that this machine already has."""
    session.run("python", "-m", "benchmarks.gpu", *session.posargs)


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Time polyad beside its peers. Options go after `--`."""
    session.install("-e", ".[all]", *group("benchmarks"))
    session.run("python", "-m", "benchmarks", *session.posargs)
