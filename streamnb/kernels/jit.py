"""Compiler options and the disk cache, in one place."""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import caching, event

# Without numba's reference counting (`_nrt`), arrays cost a few nanoseconds to pass and to slice.
# The price is that kernels cannot allocate, so working space is part of each model's state.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
INNER: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other kernels call."""
    return cast(F, numba.njit(**INNER)(function))


def inline[F: Callable[..., Any]](function: F) -> F:
    """A kernel so small, or called so often, that the call itself would show."""
    return cast(F, numba.njit(**INNER, forceinline=True)(function))


class _QuickCache(caching.FunctionCache):
    """Numba readies its whole compiler before it loads any code, which is a third of our start-up."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


class Entry:
    """A kernel that Python calls. It is compiled on first use and cached on disk."""

    _lock = threading.Lock()

    def __init__(self, function: Callable[..., Any], nogil: bool = True) -> None:
        self._function, self._options = function, OPTIONS | {"nogil": nogil}

    @functools.cached_property
    def _dispatcher(self) -> Any:
        dispatcher = numba.njit(**self._options)(self._function)
        with self._lock:
            theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder())
            with contextlib.suppress(RuntimeError):  # nowhere to write: compile on every start
                dispatcher._cache = _QuickCache(self._function)
            numba.config.CACHE_DIR = theirs
        return dispatcher

    def __call__(self, *arguments: Any) -> Any:
        return _despite_damage(self._dispatcher, *arguments)

    def unchecked(self, *types: Any, meanwhile: str | None = None) -> Callable[..., Any]:
        """The machine code for these types. It skips the type checks, which outlast one event.

        If it has to be compiled, a second process runs the module `meanwhile`, to compile others.
        """
        with event.install_listener("numba:compile", announcer := _Announcer(meanwhile)):
            compiled = _despite_damage(self._dispatcher.compile, types)
        if announcer.helper:
            announcer.helper.wait()
        return cast(Callable[..., Any], compiled)


def _despite_damage(call: Callable[..., Any], *arguments: Any) -> Any:
    """A power cut can leave a file in the cache cut short. Everything is then compiled again."""
    try:
        return call(*arguments)
    except EOFError, pickle.UnpicklingError:
        shutil.rmtree(_cache_folder(), ignore_errors=True)
        return call(*arguments)


class _Announcer(event.Listener):
    announced = False

    def __init__(self, meanwhile: str | None) -> None:
        self.meanwhile, self.helper = meanwhile, cast("subprocess.Popen[bytes] | None", None)

    def on_start(self, _: Any) -> None:
        if self.meanwhile and not self.helper and (os.process_cpu_count() or 1) > 1:
            quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            self.helper = subprocess.Popen([sys.executable, "-P", "-m", self.meanwhile], **quiet)
        if not _Announcer.announced:
            _Announcer.announced = True
            logging.getLogger("streamnb").info(
                "Compiling the model for this machine. It happens once, and can take a minute."
            )

    def on_end(self, _: Any) -> None:
        pass


@functools.cache
def _cache_folder() -> Path:
    """Numba misses changes to a kernel's callees in other files, so the name covers them all."""
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("streamnb")
    return Path(root, digest.hexdigest()[:16])
