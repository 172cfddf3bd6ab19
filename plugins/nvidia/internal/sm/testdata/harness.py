"""Describes launches, and what they must leave in memory, as the Go test reads them."""

import base64
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Size: TypeAlias = int | tuple[int, ...]

cases: list[dict[str, Any]] = []
rng = np.random.default_rng(86)
np.seterr(all="ignore")


def encode(value: Any) -> str:
    return base64.b64encode(value.tobytes()).decode()


def updated(before: Array, after: Any, tolerance: float = 0) -> dict[str, Any]:
    """A buffer that the kernel changes. Without a tolerance it must match bit for bit."""
    want = np.asarray(after).astype(before.dtype)
    assert want.size == before.size
    return {
        "Pointer": True,
        "Data": encode(before),
        "Want": encode(want),
        "Size": before.itemsize,
        "Real": before.dtype in (np.float32, np.float64),
        "Tolerance": tolerance,
    }


def output(dtype: Any, want: Any, tolerance: float = 0) -> dict[str, Any]:
    return updated(np.full(np.size(want), 77, dtype), want, tolerance)


def columns(dtype: Any, *values: Any) -> Array:
    return np.stack(np.broadcast_arrays(*(np.asarray(v).astype(dtype) for v in values)), axis=1)


def case(name: str, grid: Size, block: Size, *args: Any, shared: int = 0, precise: bool = False) -> None:
    """Arrays are buffers that must stay as they are; a Python int is an int32."""

    def size(s: Size) -> list[int]:
        return [*np.atleast_1d(s).tolist(), 1, 1][:3]

    def argument(a: Any) -> Any:
        if isinstance(a, dict):
            return a
        if isinstance(a, np.ndarray):
            return updated(a, a)
        return {"Data": encode(np.int32(a) if isinstance(a, int) else a)}

    cases.append(
        {
            "Name": name,
            "Grid": size(grid),
            "Block": size(block),
            "DynamicShared": shared,
            "Precise": precise,
            "Args": [argument(a) for a in args],
        }
    )


def normal(*shape: int) -> Array:
    return rng.standard_normal(shape).astype(np.float32)


def integers(dtype: Any, n: int) -> Array:
    """Non-zero integers of every magnitude."""
    info = np.iinfo(dtype)
    values: Array = rng.integers(info.min + 1, info.max, n, dtype) >> rng.integers(0, info.bits, n).astype(dtype)
    values[values == 0] = 1
    return values


def any_floats(n: int) -> Array:
    """Random bit patterns, with the special values mixed in."""
    values: Array = rng.integers(0, 1 << 32, n, np.uint32).view(np.float32)
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 1e-39, -1.2e-38, 3.4e38], np.float32)
    return np.where(rng.random(n) < 0.2, rng.choice(special, n), values)


def each(function: Any, *arrays: Array) -> Array:
    """Applies a function to Python's own exact numbers."""
    return np.array([function(*v) for v in zip(*(a.tolist() for a in arrays), strict=True)])
