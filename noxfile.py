"""`nox` lints, tests in five environments, and tries the package as a user would install it."""

import json
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nox

ROOT = Path(__file__).parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]
from skips import never_run  # noqa: E402
from stacks import find_python  # noqa: E402

nox.needs_version = ">=2025.10.14"
nox.options.default_venv_backend = "venv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")


@dataclass(frozen=True)
class Stack:
    python: str
    recipes: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    without_dependencies: tuple[str, ...] = ()
    #: The modules that it provides. Tests that need them are excused if its Python is missing.
    modules: str = ""
    runs_plain_tests: bool = True
    #: Slow test files that another session runs. Any argument for pytest brings them back.
    left_out: tuple[str, ...] = ()


OLDEST = tuple(each.replace(">=", "==") for each in PROJECT["project"]["dependencies"])
STACKS = {
    "oldest": Stack("3.9", packages=OLDEST, left_out=("pools", "ranks", "pins", "noise")),
    "newest": Stack("3.13", left_out=("audit", "probes", "real_jobs")),
    "frameworks": Stack(
        "3.11",
        recipes=("pytorch", "tensorflow", "onnxruntime-opencv"),
        # This jaxlib is a known-bad build, which the audit's tests need.
        packages=(
            *("jax==0.10.2", "jaxlib==0.10.2", "onnx", "pandas", "scikit-learn"),
            *("fastapi", "uvicorn", "ipykernel", "nbclient"),
            *("numba", "polars", "joblib", "loky", "multiprocess"),
            *("optax", "tensorboard", "tensorboardX", "mlflow-skinny", "pyarrow", "datasets"),
            *("optuna", "gunicorn", "httpx", "lightning", "accelerate"),
        ),
        modules="torch transformers tensorflow keras jax onnx onnxruntime cv2 sklearn scipy numpy "
        "pandas fastapi uvicorn ipykernel nbclient numba polars joblib loky multiprocess "
        "optax tensorboard tensorboardX mlflow pyarrow datasets optuna gunicorn httpx lightning "
        "pytorch_lightning accelerate",
        runs_plain_tests=False,
    ),
    "estimator": Stack(
        "3.11",
        recipes=("tensorflow-estimator",),
        packages=("scikit-learn",),
        without_dependencies=("tf-keras==2.15.1",),  # it asks for the GPU build of TensorFlow
        modules="tensorflow tensorflow_estimator keras tf_keras sklearn joblib",
        runs_plain_tests=False,
        left_out=("loaders", "pools", "ranks", "snapshots"),
    ),
    "mxnet": Stack("3.11", recipes=("mxnet",), modules="mxnet", runs_plain_tests=False),
}
outcomes: dict[str, dict] = {}


@nox.session
def lint(session: nox.Session) -> None:
    session.install(*nox.project.dependency_groups(PROJECT, "lint"), "-e", ".")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


def add_tests(name: str, stack: Stack) -> None:
    def tests(session: nox.Session) -> None:
        recipes = [f"-rrecipes/{recipe}.txt" for recipe in stack.recipes]
        tools = nox.project.dependency_groups(PROJECT, "test")
        # Compiling all of TensorFlow and torch takes minutes. What is imported is compiled then.
        session.env["PYTHONDONTWRITEBYTECODE"] = ""
        session.install("--no-compile", ".", *tools, *recipes, *stack.packages)
        if stack.without_dependencies:
            session.install("--no-deps", *stack.without_dependencies)
        path = Path(session.virtualenv.location, "outcomes.json")
        path.write_text("{}")
        # On a machine with one Python, the last session stands in for the first two.
        is_last_chance = name == "mxnet" and not {"oldest", "newest"} & outcomes.keys()
        only = [] if stack.runs_plain_tests or is_last_chance else ["--frameworks-only"]
        try:
            options = "-q", "-n2", "--dist=worksteal", f"--outcomes={path}"
            if not session.posargs:
                only += [f"--deselect=tests/test_{file}.py" for file in stack.left_out]
            session.run("pytest", *options, *only, *session.posargs)
        finally:
            outcomes[name] = json.loads(path.read_text())

    tests.__doc__ = (
        f"Test on Python {stack.python} with {', '.join(stack.recipes) or 'no framework'}."
    )
    nox.session(name=name, python=find_python(stack.python) or stack.python)(tests)


for name, stack in STACKS.items():
    add_tests(name, stack)


@nox.session(python=False)
def skips(session: nox.Session) -> None:
    """Fail if a test was skipped in every environment."""
    if not outcomes:
        session.skip("no tests have run")
    absent = {name: stack for name, stack in STACKS.items() if name not in outcomes}
    for name, stack in absent.items():
        session.warn(f"Not tested: {name}, which needs Python {stack.python}.")
    provided = [set(stack.modules.split()) for stack in absent.values()]
    if missed := never_run(outcomes.values(), provided):
        session.error("Skipped in every environment:\n" + "\n".join(missed))


def run_tool(session: nox.Session, script: str, *arguments: str) -> None:
    session.install("uv", ".")
    session.run("python", f"tools/{script}.py", *arguments)


@nox.session
def quick_probes(session: nox.Session) -> None:
    """Check three cheap probes on a bad and a good release, and the way out of a bad jaxlib."""
    cheap = "numpy-matmul-strided-out", "numpy-ufunc-at-negative-index", "ort-pad-maxpool-fusion"
    run_tool(session, "check_probes", *cheap)
    session.run("python", "tools/check_pin.py")


@nox.session(default=False)
def probes(session: nox.Session) -> None:
    """Check every probe on a bad and a good release. It downloads about 20 GB."""
    run_tool(session, "check_probes", "--locked", *session.posargs)


@nox.session(default=False)
def recipes(session: nox.Session) -> None:
    """Install, audit, probe and verify every recipe."""
    run_tool(session, "check_recipes", *session.posargs)


@nox.session(default=False)
def incidents(session: nox.Session) -> None:
    """Test on Caffe, Caffe2, and the OpenCV and ONNX Runtime that have the faults. Needs root."""
    run_tool(session, "check_incidents", *session.posargs)


@nox.session(default=False, python=find_python("3.11") or "3.11")
def pretrained(session: nox.Session) -> None:
    """Run every check on pretrained models, which must pass."""
    session.install(".", "-rrecipes/pytorch.txt", "-rrecipes/onnxruntime-opencv.txt")
    session.run("python", "tools/check_pretrained.py", *session.posargs)


@nox.session(default=False, python=find_python("3.11") or "3.11")
def batches(session: nox.Session) -> None:
    """Check batch_invariant() on pretrained DistilBERT and ResNet-50, in batches of 1 to 33."""
    session.install(".", "-rrecipes/pytorch.txt")
    session.run("python", "tools/check_batches.py")


@nox.session(default=False, python=find_python("3.11") or "3.11")
def portable(session: nox.Session) -> None:
    """Compare digests on this CPU and on two emulated ones. Needs qemu-user and two cores."""
    session.install(".", "-rrecipes/pytorch.txt")
    if set(session.posargs) - {"--store"}:
        others = "-rrecipes/tensorflow.txt", "-rrecipes/onnxruntime-opencv.txt"
        session.install(*others, "jax==0.10.2", "jaxlib==0.10.2", "onnx")
    session.run("python", "tools/check_portable.py", *session.posargs)


@nox.session(default=False, python=find_python("3.11") or "3.11")
def benchmarks(session: nox.Session) -> None:
    """Time each row of docs/performance.md beside its baseline."""
    session.install(".", "-rrecipes/pytorch.txt", "-rrecipes/tensorflow.txt", "joblib")
    session.run("python", "benchmarks/speed/run.py", *session.posargs)


@nox.session
def package(session: nox.Session) -> None:
    """Run the README's first command, then the main job from a wheel and from a git URL."""
    first_command = re.findall(r"```sh\n(.*)\n```", (ROOT / "README.md").read_text())[0]
    session.run("sh", "-c", first_command, external=True)
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        sources = [str(next(Path(folder).glob("*.whl")))]
        if (ROOT / ".git").exists():
            sources.append(f"git+{ROOT.as_uri()}")
        shutil.copy(ROOT / "examples/quickstart.py", folder)
        with session.chdir(folder):
            for source in sources:
                session.run("python", "-m", "pip", "uninstall", "-qy", "detsdk")
                session.install(source)
                session.run("python", "-c", CHECK_DATA_FILES)
                session.run("detsdk", "run", "quickstart.py")
                session.run("detsdk", "audit", silent=True)
                session.run("detsdk", "pin", "numpy", "-o", "-", silent=True)
                session.run("detsdk", "verify", "quickstart.py")


CHECK_DATA_FILES = (
    "import detsdk, pathlib; folder = pathlib.Path(detsdk.__file__).parent; "
    "assert (folder.parent / 'detsdk.pth').exists(); "
    "assert (folder / 'py.typed').exists() and (folder / '_audit/advisory.schema.json').exists(); "
    "assert all(list(folder.glob(f'_audit/advisories/*/*.{kind}')) for kind in ('toml', 'py'))"
)
