"""Makes a short command quicker. Both measures affect the whole process, so the Python API takes neither."""

import atexit
import contextlib
import gc
import importlib.util
import sys
import threading
from typing import Any

_SDK = "google.cloud.aiplatform_v1"
_loading = threading.RLock()


def collect_garbage_less_often() -> None:
    """Google's packages make many lasting objects, and sifting them repeatedly is a third of a short command."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _put_off_init(name: str) -> None:
    """The package's modules can then be imported alone. Its `__init__` runs when a name from that is first wanted."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if spec is None or spec.loader is None:
        return
    package, loader, has_begun = importlib.util.module_from_spec(spec), spec.loader, False

    def from_init(attribute: str) -> Any:
        nonlocal has_begun
        if attribute.startswith("_") or importlib.util.find_spec(f"{name}.{attribute}"):
            raise AttributeError(attribute)  # for a module, the import system then loads just that
        with _loading:
            if not has_begun:
                has_begun = True
                loader.exec_module(package)
        if attribute not in vars(package):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return vars(package)[attribute]

    vars(package)["__getattr__"] = from_init
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, package)


def load_only_what_is_used_of_the_sdk() -> None:
    """Before Python 3.15, importing one of Vertex's thirty services imports them all, which is half of a submit."""
    with contextlib.suppress(ImportError):  # a job on this machine does without it
        _put_off_init(_SDK)
        _put_off_init(f"{_SDK}.types")
