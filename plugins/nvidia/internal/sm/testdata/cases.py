"""Writes the inputs of every kernel in kernels.cu, and NumPy's results, to the file that it is given."""

import json
import math
import sys

import numpy as np

from harness import (
    Array,
    any_floats,
    case,
    cases,
    columns,
    each,
    integers,
    normal,
    output,
    rng,
    updated,
)

f32, f64, i32, u32, i64, u64 = np.float32, np.float64, np.int32, np.uint32, np.int64, np.uint64


def training() -> None:
    a, b = normal(1000), normal(1000)
    case("vector_add", 4, 256, output(f32, a + b), a, b, 1000)
    a, b = normal(37, 50), normal(50, 45)
    case("matmul", (3, 3), (16, 16), output(f32, a.astype(f64) @ b, 1e-5), a, b, 37, 45, 50)
    x = rng.integers(-99, 99, 5000).astype(f32)  # whole numbers, so that the order of the sum does not matter
    case("reduce", 3, 128, updated(np.zeros(1, f32), x.sum()), x, 5000)
    pixels = rng.binomial(255, 0.5, 9999).astype(np.uint8)
    case("histogram", 5, 96, updated(np.zeros(256, u32), np.bincount(pixels, minlength=256)), pixels, 9999)

    logits, targets = 4 * normal(9, 300), rng.integers(0, 300, 9, i32)
    p = np.exp(logits.astype(f64))
    p /= p.sum(1, keepdims=True)
    loss = -np.log(p[np.arange(9), targets])
    case("cross_entropy", 9, 32, output(f32, loss, 1e-6), output(f32, p, 1e-6), logits, targets, 300)
    x, gain = normal(5, 777), normal(777)
    y = (x - x.mean(1, keepdims=True, dtype=f64)) / np.sqrt(x.var(1, keepdims=True, dtype=f64) + 1e-5) * gain
    case("layer_norm", 5, 128, output(f32, y, 1e-6), x, gain, 777)
    w, g = normal(400), normal(400)
    case("sgd", 2, 64, updated(w, w - 0.1 * g, 1e-6), g, f32(0.1), 100)
    w, m, v, g = normal(128), normal(128), normal(128) ** 2, normal(128)
    m2, v2 = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    w2 = w - 0.01 * (m2 / (1 - 0.9**7)) / (np.sqrt(v2 / (1 - 0.999**7)) + 1e-8)
    case("adam", 2, 64, updated(w, w2, 1e-6), updated(m, m2, 1e-6), updated(v, v2, 1e-6), g, f32(0.01), 7)
    x, w, bias = normal(7, 23), normal(23, 11), normal(11)
    y = x.astype(f64) @ w + bias
    case("linear", 2, 64, output(f32, np.where(y > 0, y, 0.01 * y), 1e-5), x, w, bias, 7, 23, 11)
    x = normal(6, 500)
    case("arg_max", 6, 64, output(i32, x.argmin(1)), x, u32(500), np.bool_(True))


def quotient(x: Array, y: Array | int) -> Array:
    result: Array = (x - np.fmod(x, y)) // y
    return result


def whole_numbers() -> None:
    x, y = integers(i32, 512), integers(i32, 512)
    u, v = x.view(u32), y.view(u32)
    xb, yb = x.view(np.int8).reshape(-1, 4), y.view(np.int8).reshape(-1, 4)
    want = columns(
        i32,
        *(quotient(x, y), np.fmod(x, y), u // v, u % v, quotient(x, 7), np.fmod(x, 3), np.minimum(x, y)),
        *(np.maximum(u, v), abs(x), x.astype(i64) * y >> 32, np.bitwise_count(u), 32 - each(int.bit_length, v)),
        *(each(lambda n: (n & -n).bit_length(), u), each(lambda n: int(f"{n:032b}"[::-1], 2), u)),
        *(x >> (y & 31), u << (v & 31), u << (v & 31) | u >> (-v & 31)),
        np.stack([xb[:, 0], yb[:, 0], xb[:, 1], yb[:, 1]], 1).view(i32)[:, 0],
        *(x.astype(np.int8).astype(i32) + y.astype(np.int16), x & ~y ^ (x | 0x55), u >> 5 & 0x7FF),
        *((xb.astype(i32) * yb).sum(1) + 3, np.clip(x.astype(i64) + y, -3, 3), np.arange(512) // 64 // 3),
    )
    case("integers", 8, 64, output(i32, want), x, y, 3)

    x, y = integers(i64, 700), integers(i64, 700)
    u, v = x.view(u64), y.view(u64)
    want = columns(
        i64,
        *(x + y, x - y, x * y, quotient(x, y), np.fmod(x, y), u // v, x >> (y & 63), u << (v & 63), u >> (v & 63)),
        *(np.minimum(x, y), u < v, each(lambda a, b: u64(a * b >> 64), u, v), -x),
        np.where(x < 0, 2100 - np.arange(700) // 64 % 3, abs(y)),
    )
    case("wide", 3, 64, output(i64, want.T), x, y, i64(700))


def directed(exact: Array, towards: Array | float) -> Array:
    """Rounds float64 to float32 in one direction."""
    near = exact.astype(f32)
    wrong = np.where(towards > exact, near < exact, near > exact)
    return np.where(wrong, np.nextafter(near, np.asarray(towards, f32)), near)


def reals() -> None:
    single = 5 * normal(512)
    x = single.astype(f64)
    a = abs(x)
    want = columns(
        f32,
        *(np.exp(x), np.log(a), np.sqrt(a), 1 / x, np.tanh(x), np.sin(x), np.cos(x), each(math.erf, x)),
        *(1 / (1 + np.exp(-x)), np.floor(x), np.ceil(x), np.rint(x), np.trunc(x), np.minimum(x, 0.5)),
        *(np.copysign(2, x), np.clip(x, 0, 1), np.arctan(x), np.log1p(a), np.fmod(x, 0.75), x > 0, np.exp2(x)),
        *(np.cbrt(x), np.sin(np.minimum(a, 3)), np.trunc(x + np.copysign(0.5, x))),
    )
    case("functions", 4, 128, output(f32, want, 1e-6), single)

    x, y = any_floats(4096), any_floats(4096)
    product = x.astype(f64) * y
    rounded = (directed(product, towards) for towards in (0.0, np.inf, -np.inf))
    want = columns(f32, x / y, np.sqrt(x), 1 / y, x * y, x + y, *rounded)
    case("exact", 16, 256, output(f32, want), x, y, precise=True)

    x, single = 3 * rng.standard_normal(256), normal(256)
    y = single.astype(f64)
    want = columns(
        f64,
        *(x + y, x * y - 1, x / y, np.sqrt(abs(x)), np.exp(x), np.log(abs(y)), np.maximum(x, y), x.astype(f32)),
        *(np.floor(x), np.trunc(x * 100), np.trunc(x * 1e12), np.where(x < y, 1, 2.5)),
    )
    case("doubles", 2, 128, output(f64, want, 1e-15), x, single)

    single, n = np.round(normal(256) * 40) / 4 * 100 ** rng.integers(0, 6, 256).astype(f32), integers(i64, 256)
    x = single.astype(f64)
    signed = (np.clip(f(x), -(2**31), 2**31 - 1) for f in (np.trunc, np.rint, np.floor))
    whole = columns(i64, *signed, np.clip(np.ceil(x), 0, 2**32 - 1))
    real = columns(f32, n, n.astype(i32), n.astype(u32), n.astype(np.int16), (n >> 8).astype(np.uint8), n.view(u64))
    case("conversions", 2, 128, output(i32, whole), output(f32, real), single, n)

    x, single = normal(256).astype(np.float16), normal(256)
    y = single.astype(np.float16)
    brain = (normal(256).view(u32) >> 16).astype(np.uint16)
    total = ((brain.astype(u32) << 16).view(f32) + single).view(u32)
    want = columns(np.float16, x + y, x * y, x.astype(f32) * single, np.where(x > y, x, -y))
    rounded_total = total + 0x7FFF + (total >> 16 & 1) >> 16
    case("halves", 2, 128, output(np.float16, want), updated(brain, rounded_total), x, single)


def cooperation() -> None:
    x = integers(np.int16, 45 * 70).reshape(45, 70)
    case("transpose", (3, 2), (32, 8), output(np.int16, x.T), x, 45, 70)
    x = rng.integers(-99, 99, (3, 160), i32)
    case("scan", 3, 160, output(i32, x.cumsum(1)), x, shared=20)

    x = rng.integers(-8, 40, (2, 3, 32), i32)
    lane = 1 << np.arange(32)
    first_odd = np.take_along_axis(x, (x & 1).argmax(2)[..., None], 2)
    per_warp = [((x > 0) * lane).sum(2), (x == 7).any(2), (x > -8).all(2)]
    results = [
        *(v[..., None] for v in per_warp),
        *(x[..., 3::8].repeat(8, 2), x.sum(2, keepdims=True), x.min(2, keepdims=True)),
        ((x[..., None] == x[..., None, :]) * lane).sum(3),
        *((x > 0).sum((1, 2), keepdims=True), (x == 7).any((1, 2), keepdims=True), np.where(x & 1, first_odd, 0)),
    ]
    case("votes", 2, 96, output(u32, columns(u32, *(np.broadcast_to(v, x.shape).ravel() for v in results))), x)

    x = rng.integers(-999, 999, 384, i32)
    ints = [x.min(), x.max(), np.bitwise_xor.reduce(x), (x > 0).sum(), 384 % 10, x.sum()]
    sums = updated(np.zeros(4, f32), np.bincount(x & 3, x))
    longs, real = updated(np.zeros(1, i64), x.sum() << 20), updated(np.zeros(1, f64), x.sum())
    case("atomics", 4, 96, updated(np.zeros(6, i32), ints), longs, real, sums, x)
    case("spin_lock", 3, 40, np.zeros(1, i32), updated(np.zeros(1, i32), 120))


def collatz(v: int) -> int:
    n = 0
    while v != 1:
        v = 3 * v + 1 if v % 2 else v // 2
        if n == 100:
            break
        n += 1
    return n


def choose(v: int) -> int:
    for j in range(9):
        steps = [int(v / 3) + 11, v * 5 + j, v ^ 0x1235, (v % 2**32).bit_count() + 77, v - 9]
        v = [*steps, int(math.fmod(v, 1001)) + 2, v >> 1, v + 3][v & 7]
    return v


def control() -> None:
    case("collatz", 3, 100, output(i32, each(collatz, np.arange(1, 301))))
    x = integers(i32, 96 * 19).reshape(96, 19)
    case("local_sort", 2, 48, updated(x, np.sort(x)), 19)
    x, t = rng.integers(-99, 99, 64, i32), np.arange(64)
    case("generic", 1, 64, output(i32, np.choose(t % 3, [x[:4].sum(), 2 * x[:4].sum(), 4 * t + 6])), x, 4)
    x, t, taps = normal(128), np.arange(128), np.array([1, 4, 6, 4, 1]) / 16
    shape = np.array((128, 2, 0.5), np.dtype("i4,i1,f8", align=True))[()]
    want = 0.5 + taps[t % 5] + x[np.clip(t[:, None] + np.arange(5) - 2, 0, 127)] @ taps
    case("stencil", 2, 64, output(f32, want, 1e-6), x, shape)
    x = rng.integers(-999, 999, 256, i32)
    case("choose", 2, 128, updated(x, each(choose, x)), 9)


def brain(x: Array) -> Array:
    """Rounds to bfloat16."""
    fraction, exponent = np.frexp(x.astype(f64))
    result: Array = np.ldexp(np.rint(fraction * 256) / 256, exponent)
    return result


def narrow_types() -> None:
    half = np.float16
    a, b = normal(128, 2).astype(half), normal(128, 2).astype(half)
    x, y = a.astype(f64), b.astype(f64)
    want = columns(
        half,
        *(x * y + x, x + 2, y * 0.375, np.maximum(x, 0), np.minimum(x, y), x - y, x > y, abs(x), x[:, ::-1]),
        *(2 * x + y, np.maximum(x * y + y, 0), np.clip(x + y, 0, 1)),
    )
    case("half_pairs", 2, 64, output(half, want), a, b)
    a, b = normal(128, 2), normal(128, 2)
    x, y = brain(a), brain(b)
    want = brain(columns(f64, x + y, x * y, x * y + x, np.maximum(x, y), np.where(x[:, :1] > y[:, :1], x, y)))
    case("brain_pairs", 2, 64, output(f32, want), a, b)
    x, n = normal(128).astype(half), rng.integers(-5000, 5000, 128, i32)
    y, total = x * half(3.3) + n.astype(half), updated(np.zeros(2, half), [64, 64])
    case("half_scale", 2, 64, updated(x, y), output(i32, y), n, half(3.3), total)

    x = normal(128, 4)
    scaled, a, b = x * f32(90), x[:, 0].copy().view(u32), x[:, 1].copy().view(u32)
    distances = abs(a.view(np.uint8).astype(i32) - b.view(np.uint8)).astype(np.uint8).view(u32)
    low = [(v << 8).view(i32) >> 8 for v in (a, b)]
    total = distances.view(np.uint8).reshape(-1, 4).sum(1, dtype=i64)
    packed = columns(u32, abs(a.view(i32).astype(i64) - b.view(i32)) + total, distances, low[0] * low[1])
    signed, unsigned = np.clip(np.rint(scaled), -128, 127), np.clip(scaled[:, 0], 0, 255)
    case("quantize", 2, 64, output(np.int8, signed), output(np.uint8, unsigned), output(u32, packed), x, f32(90))


def layers() -> None:
    x, z = normal(256), u64(5) + np.arange(1, 257, dtype=u64) * u64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * u64(0x94D049BB133111EB)
    case("dropout", 2, 128, updated(x, np.where((z >> 40) / 2**24 < 0.75, x / 0.75, 0), 1e-7), u64(5), f32(0.75))
    x, weights = normal(4, 3, 11, 13), normal(3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    y = np.einsum("nchwij,cij->nhw", windows.astype(f64), weights)
    y = 0.5 * y * (1 + np.tanh(0.79788456 * (y + 0.044715 * y**3)))
    case("convolve", (2, 3, 2), (8, 4, 2), output(f32, y, 1e-5), x, weights, 3, 11, 13)
    x = 3 * rng.standard_normal(128)
    want = columns(
        f64,
        *(x.reshape(4, 32).sum(1).repeat(32), np.tanh(x), abs(x) ** 1.7, abs(x) ** -0.5, each(math.erf, x)),
        *(np.arctan2(x, 1.7), np.fmod(x, 1.7), np.minimum(x, 1.7), np.trunc(x + np.copysign(0.5, x)), x / 1.7),
        *(np.arange(128) / 3, x.astype(np.float16)),
    )
    case("double_math", 2, 64, output(f64, want, 1e-14), x, f64(1.7))
    x, program = normal(64), rng.permutation(13).astype(np.uint8)
    y = x.astype(f64)
    for j in range(13):
        steps = [np.exp(-abs(y)), np.sqrt(abs(y) + 1), y / (1 + y * y), np.log1p(abs(y)), np.tanh(y), -y, y + 1]
        steps += [y / 2, np.maximum(y, 0), each(math.erf, y), y - j, np.arctan(y), y]
        y = np.choose(program[(j + np.arange(64)) % 13], steps)
    case("interpret", 1, 64, updated(x, y, 1e-5), program, 13)
    x = normal(128) * f32(1e6)
    y = np.sin(x.astype(f64)) * np.tile([2, 3, 5, 7], 32) + np.cos(x.astype(f64) * 1e9)
    case("globals", 2, 64, output(f32, y, 1e-6), updated(np.zeros(1, i32), 127 * 64), x, precise=True)


def indexing() -> None:
    x = rng.integers(-99, 99, 192, i32)
    case("tile_sum", 2, 96, output(i32, x.reshape(-1, 16).sum(1)), x)
    kept = (x > 0).sum()
    case("compact", 2, 96, updated(np.zeros(1, i32), kept), updated(np.zeros(1, i32), np.arange(kept).sum()), x)
    x = integers(i64, 512).reshape(2, 256)
    case("bitonic_sort", 2, 256, updated(x, np.sort(x)))
    table, x = np.arange(0, 60, 3, i32), rng.integers(0, 60, 150, i32)
    case("search", 2, 96, output(i32, np.where(x % 3, -1, x // 3)), table, x, 20, 150)
    x = rng.integers(0, 999, 192, i32)
    counts = updated(np.zeros(8, i32), np.bincount(x & 7, x))
    top = updated(np.zeros(2, i64), [int(x.max()) << 40, 192 << 33])
    case("scatter", 2, 96, counts, top, updated(np.zeros(1, f32), x.max() / 2), x)
    a, x, t = integers(u32, 128), np.round(400 * normal(128)) / 2, np.arange(128)
    b = a[t ^ 1]
    eight = np.stack([a, b], 1).view(np.uint8)
    picked = (np.take_along_axis(eight, (t[:, None] % 4 + step * np.arange(4)) % 8, 1) for step in (1, -1))
    dot = (eight[:, :4].astype(i32) * eight[:, 4:]).sum(1) + 1
    chosen = np.choose(t % 3, [a // b, a % b, a * b])
    whole = columns(u32, *(p.copy().view(u32)[:, 0] for p in picked), np.clip(np.rint(x), 0, 255), dot, chosen)
    high = a.view(i32) >> 16
    real = columns(f32, eight[:, 1], eight[:, 3], high, eight[:, 2].astype(np.int8), high / 3)
    case("bytes", 2, 64, output(u32, whole), output(f32, real), a, x)


def corners() -> None:
    half = np.float16

    def towards(v: Array, side: Array) -> Array:
        near = v.astype(half)
        return np.where(np.sign(near.astype(f64) - v) == -side, np.nextafter(near, (side * np.inf).astype(half)), near)

    x, n = (normal(128) * rng.choice(np.array([1e-8, 1e-5, 3, 1e5], f32), 128), integers(i64, 128))
    h, b, none, up = x.astype(half), brain(x), np.tile([1, np.nan], 64), np.ones(128)
    want = columns(
        f32,
        *(towards(x, -np.sign(x)), towards(x, -up), towards(x, up), (x.view(u32) >> 16 << 16).view(f32)),
        *(n.astype(half), towards(n.astype(i32), -up), np.floor(h), np.ceil(h), np.rint(h), np.trunc(h)),
        *(np.maximum(h, none), np.minimum(b, none), brain(np.maximum(b.astype(f64) * b - b, 0))),
    )
    case("half_rounding", 2, 64, output(f32, want), output(i64, np.fmod(n, 1000) / 4), x, n, precise=True)
    x = normal(64)
    case("half_tanh", 1, 64, updated(x, np.tanh(x), 1e-3))
    case("pair_atomics", 1, 64, updated(np.zeros(4, half), [32, 64, 32, 64]))

    u = integers(i64, 128).view(u64)
    a, c, limit, first = (u.astype(u32), (u >> 32).astype(u32), u64(2**64 - 100), np.arange(128) // 32 * 32)
    signs, same = (u >> 63).reshape(4, 32), first // 40 == (first + 31) // 40

    def parts(v: Array, dtype: type) -> Array:
        return v.view(dtype).reshape(128, -1)

    whole = columns(
        u64,
        *(u > limit, np.minimum(u, limit), u > 0xFFFFFFF0, np.clip(a.view(i32), 0, 255)),
        np.maximum(a.view(np.uint16), c.view(np.uint16)).view(u32),
        np.minimum(a.view(np.int16), c.view(np.int16)).view(u32),
        ((parts(a, np.int16).astype(i64) * parts(c, np.int8)[:, :2]).sum(1) + 3).astype(u32),
        (parts(a, np.uint16).astype(i64) * parts(c, np.uint8)[:, 2:]).sum(1) + 3,
        ((signs[:, :, None] == signs[:, None]) << np.arange(32)).sum(2).ravel(),
        *(same * 0xFFFFFFFF, same, 5 << 32, each(lambda v: v * v % (v >> 32 | 1 << 40), u)),
    )
    case("limits", 2, 64, output(u64, whole), u)


if __name__ == "__main__":
    for group in (training, whole_numbers, reals, cooperation, control, narrow_types, layers, indexing, corners):
        group()
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(cases, file)
