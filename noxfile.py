"""`nox` lints and runs the quick tests. `nox -t full` runs the rest of CI."""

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
FULL = {"default": False, "tags": ["full"]}


@dataclass(frozen=True)
class Stack:
    python: str
    #: Which tests it runs, as an expression for pytest's -m.
    markers: str = "needs"
    #: Whether it runs on the Python that runs nox, where its own is missing.
    is_essential: bool = False
    recipes: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    without_dependencies: tuple[str, ...] = ()
    #: The modules that it provides. Tests that need them are excused if its Python is missing.
    modules: str = ""


OLDEST = tuple(each.replace(">=", "==") for each in PROJECT["project"]["dependencies"])
STACKS = {
    "quick": Stack("3.13", "not needs and not slow", is_essential=True),
    "slow": Stack("3.13", "not needs and slow", is_essential=True),
    "oldest": Stack("3.9", "not needs and (not slow or by_version)", packages=OLDEST),
    "frameworks": Stack(
        "3.11",
        recipes=("pytorch", "tensorflow", "onnxruntime-opencv"),
        # This jaxlib is a known-bad build, which the audit's tests need.
        packages=(
            *("jax==0.10.2", "jaxlib==0.10.2", "onnx", "pandas", "scikit-learn"),
            *("fastapi", "uvicorn", "ipykernel", "nbclient"),
            *("numba", "polars", "joblib", "loky", "multiprocess"),
            *("optax", "tensorboard", "tensorboardX", "mlflow-skinny", "pyarrow", "datasets"),
            *("optuna", "gunicorn", "httpx", "lightning", "accelerate", "wandb"),
        ),
        modules="torch transformers tensorflow keras jax onnx onnxruntime cv2 sklearn scipy numpy "
        "pandas fastapi uvicorn ipykernel nbclient numba polars joblib loky multiprocess "
        "optax tensorboard tensorboardX mlflow pyarrow datasets optuna gunicorn httpx lightning "
        "pytorch_lightning accelerate wandb opentelemetry urllib3",
    ),
    "estimator": Stack(
        "3.11",
        recipes=("tensorflow-estimator",),
        packages=("scikit-learn",),
        without_dependencies=("tf-keras==2.15.1",),  # it asks for the GPU build of TensorFlow
        modules="tensorflow tensorflow_estimator keras tf_keras sklearn joblib",
        markers="needs and not newest_tensorflow_only",
    ),
    "mxnet": Stack("3.11", recipes=("mxnet",), modules="mxnet"),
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
        options = "-q", "-n2", "--dist=worksteal", "--durations=15", f"--outcomes={path}"
        try:
            session.run("pytest", *options, "-m", stack.markers, *session.posargs)
        finally:
            outcomes[name] = json.loads(path.read_text())

    libraries = ", ".join(stack.recipes) or "no framework"
    tests.__doc__ = f"Run the tests that are `{stack.markers}` on {stack.python} with {libraries}."
    python = find_python(stack.python) or (None if stack.is_essential else stack.python)
    nox.session(name=name, python=python, **({} if name == "quick" else FULL))(tests)


for name, stack in STACKS.items():
    add_tests(name, stack)


@nox.session(python=False, **FULL)
def skips(session: nox.Session) -> None:
    """Fail if a test was skipped in every environment."""
    if not outcomes:
        session.skip("no tests have run")
    if (earlier := Path(session.cache_dir.parent, "quick/outcomes.json")).exists():
        outcomes.setdefault("quick", json.loads(earlier.read_text()))  # plain `nox` ran it
    absent = {name: stack for name, stack in STACKS.items() if name not in outcomes}
    for name, stack in absent.items():
        session.warn(f"Not tested: {name}, which runs on Python {stack.python}.")
    provided = [set(stack.modules.split()) for stack in absent.values()]
    if missed := never_run(outcomes.values(), provided):
        session.error("Skipped in every environment:\n" + "\n".join(missed))


def run_tool(session: nox.Session, script: str, *arguments: str) -> None:
    session.install("uv", ".")
    session.run("python", f"tools/{script}.py", *arguments)


@nox.session(**FULL)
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


@nox.session(**FULL)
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
    "assert all(list(folder.glob(f'_libraries/*/advisories/*.{k}')) for k in ('toml', 'py'))"
)
