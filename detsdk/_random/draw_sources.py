"""Who asks for a random number: the program, a library whose use of them is known, or another."""

from __future__ import annotations

import functools
import os
import sys
from enum import Enum
from types import FunctionType

from detsdk._python.modules import is_stdlib_file, is_user_file
from detsdk._random import lock_state


class Asker(Enum):
    #: The program, or a library that samples, initialises or augments. It follows the seed.
    COMPUTES = "computes"
    #: It makes names, ids, ports, cache keys and retry delays, which must not repeat.
    KEEPS_BOOKS = "keeps books"
    #: Each of its draws is judged by itself.
    UNKNOWN = "unknown"


# The longest name that fits a module decides.
_KNOWN = {
    Asker.COMPUTES: """
        accelerate albumentations audiomentations catboost cv2 datasets deap diffusers faker fastai
        flax gensim gym gymnasium hydra hyperopt hypothesis imblearn imgaug jax jinja2 joblib keras
        kornia lightgbm lightning lightning_fabric monai more_itertools mpmath mxnet networkx
        nlpaug nltk numba numpy onnx onnxruntime opt_einsum optax optuna pandas peft PIL polars
        pytorch_lightning ray.rllib ray.tune.schedulers ray.tune.search scipy sentence_transformers
        skimage sklearn spacy stable_baselines3 statistics statsmodels sympy tensorflow
        tensorflow_estimator tf_keras timm torch torch_geometric torchaudio torchdata torchmetrics
        torchvision transformers trl ultralytics webdataset xgboost
    """,
    Asker.KEEPS_BOOKS: """
        aim aiohttp anthropic azure backoff boto3 botocore bson cachetools celery clearml click
        comet_ml coolname cryptography databricks datasets.dataset_dict datasets.fingerprint ddtrace
        distributed dns filelock fsspec google.api_core google.auth google.cloud grpc gunicorn
        httpcore httpx huggingface_hub IPython jax.experimental.colocated_python jupyter_client
        kombu mlflow neptune openai opentelemetry optuna.storages petname pip pymongo ray redis
        regex requests rich s3transfer sentry_sdk sqlalchemy tenacity tensorboard tornado
        torch._functorch._aot_autograd.autograd_cache torch.distributed._meta_registrations
        torch.distributed.elastic transformers.utils.generic typer urllib3 uvicorn wandb websockets
        zmq
    """,
    Asker.UNKNOWN: """
        clearml.automation datasets.arrow_dataset gensim.utils ray.data ray.train ray.tune ray.util
        tensorboard.plugins.hparams
    """,
}
_BY_MODULE = {module: asker for asker, modules in _KNOWN.items() for module in modules.split()}
_COMPUTING = frozenset(_KNOWN[Asker.COMPUTES].split())
_OTHERS = tuple(_BY_MODULE.keys() - _COMPUTING)


def note_locking(module: str) -> None:
    """An installed package that calls lock() is the program itself."""
    if (package := module.partition(".")[0]) not in lock_state.programs:
        lock_state.programs.add(package)
        _classify.cache_clear()


def may_keep_books(module: str) -> bool:
    """False for most of the thousands of modules in a framework, and quick about it."""
    if lock_state.settings is not None and lock_state.settings.exempt:
        return True
    return module.partition(".")[0] not in _COMPUTING or module.startswith(_OTHERS)


def asker_of(namespace: dict[str, object]) -> Asker:
    """What the code of the module with these globals is known to use random numbers for."""
    module, path = namespace.get("__name__"), namespace.get("__file__")
    if not (isinstance(module, str) and isinstance(path, str)):
        return Asker.COMPUTES
    if (settings := lock_state.settings) is None:
        return _classify(module, path, frozenset(), frozenset())
    return _classify(module, path, settings.include, settings.exempt)


@functools.lru_cache(maxsize=4096)
def _classify(module: str, path: str, include: frozenset[str], exempt: frozenset[str]) -> Asker:
    package = module.partition(".")[0]
    if package in ("detsdk", "random", "__main__", "__mp_main__") or is_user_file(path):
        return Asker.COMPUTES
    known, name = None, module
    while name:
        if name in exempt or name in include:
            return Asker.KEEPS_BOOKS if name in exempt else Asker.COMPUTES
        known, name = known or _BY_MODULE.get(name), name.rpartition(".")[0]
    if known is not None:
        return known
    if is_stdlib_file(path):
        return Asker.KEEPS_BOOKS
    return (
        Asker.COMPUTES if package in lock_state.programs or _is_started(package) else Asker.UNKNOWN
    )


def _is_started(package: str) -> bool:
    """Whether Python was started to run this installed package, by `-m` or by its command."""
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    words = [getattr(main.get("__spec__"), "name", "")]
    command = getattr(sys, "orig_argv", [])
    if sys.argv[:1] == ["-m"] and command:  # the packages above the module are being imported
        words.append(command[-len(sys.argv)].removeprefix("-m"))
    if os.path.basename(os.path.dirname(main.get("__file__") or "")) in ("bin", "Scripts"):
        words += [each.__module__ for each in main.values() if isinstance(each, FunctionType)]
        words += _imported_by(main)
    return package in (word.partition(".")[0] for word in words if word)


def _imported_by(main: dict[str, object]) -> tuple[str, ...]:
    """The names in a command's script, while it is still importing its package."""
    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_names if frame.f_globals is main else ()
