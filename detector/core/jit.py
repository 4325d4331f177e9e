"""Decorators that compile kernels with numba. Every kernel is serial, and is cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# These are all the fastmath flags except "no NaN" and "no infinity": kernels compare with -inf.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "no_cfunc_wrapper": True,
}


def kernel(function: F) -> F:
    """Compile `function` on its first call. Kernels check no bounds: their callers must."""
    return _compiled(function, nogil=True)


def small_kernel(function: F) -> F:
    """Compile a kernel that keeps the GIL, because handing it over takes longer than the work."""
    return _compiled(function, nogil=False)


def exact_kernel(function: F) -> F:
    """Compile a kernel that rounds as NumPy does, for values compared with a protocol's limit."""
    return _compiled(function, nogil=True, fastmath=False)


def bare_kernel(function: F) -> F:
    """Compile a kernel that makes no arrays. It counts no references, so it compiles sooner."""
    return _compiled(function, nogil=True, _nrt=False)


def small_bare_kernel(function: F) -> F:
    """Compile a `bare_kernel` that keeps the GIL."""
    return _compiled(function, nogil=False, _nrt=False)


def helper(function: F) -> F:
    """Compile a part of a kernel that makes no arrays. Python cannot call it."""
    return cast(F, register_jitable(**_OPTIONS, _nrt=False)(function))


def _compiled(function: F, **changes: bool) -> F:
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS | changes)(function))
    except RuntimeError:  # a read-only install with no home folder has nowhere to cache
        return cast(F, numba.njit(**_OPTIONS | changes)(function))


def inlined(function: F) -> F:
    """Compile a helper that is inlined into kernels, because it is too short to pay for a call."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))
