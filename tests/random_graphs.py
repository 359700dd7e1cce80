"""Seeded random programs, made of the patterns that optimisers look for and of near misses of them."""

import math
import random
from typing import NamedTuple

import numpy as np

import ir
from router import Tensor, ops

TOLERANCES = {"f16": 2e-2, "f32": 2e-4, "f64": 1e-10}
"""For a chain of ops, relative to the largest element of its result, or to 1."""

INTEGERS = ("i32", "i64", "i8", "i16", "u8")
STEPS, EXACT = {"float": [], "integer": [], "large": []}, set()


class Result(NamedTuple):
    """`tolerance` is that of the coarsest dtype that the value was rounded to on its way, and 0 if it is exact."""

    tensor: Tensor
    tolerance: float
    history: str


class Program:
    """One run of the program of a seed. Its choices depend on shapes and dtypes alone, so every run makes the same.

    Given no `inputs` it draws them as it goes, and keeps them in `drawn` for a capture of the same program.
    """

    def __init__(self, seed, client, inputs=None):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.client, self.inputs, self.drawn = client, inputs and iter(inputs), []
        self.pool, self.constants, self.unread, self.tolerance = [], {}, {}, 0

    def tangled(self, large):
        """Steps of all kinds, each on the result of an earlier one. `large` lets in those that make large tensors."""
        for _ in range(12):
            if not self.pool or self.chance(0.25):
                self.start(self.pick("f32", "f32", "f32", "f32", "f64", "f64", "f16", *INTEGERS))
            x = self.pick(self.pool[-1], self.pool[-1], self.pick(*self.pool))
            kind = "integer" if not x.tensor.dtype.is_float else "large" if large and self.chance(0.4) else "float"
            self.apply(self.pick(*STEPS[kind]), x)
        return [*self.unread.values(), self.pick(*self.pool), self.pool[0]]

    def repeated(self, kind, step):
        """One step many times, each on a new input, to reach its rarer forms."""
        for _ in range(40):
            self.pool = []
            self.apply(step, self.start(self.pick(*INTEGERS) if kind == "integer" else self.pick("f32", "f32", "f64")))
        return list(self.unread.values())

    def start(self, dtype):
        """Its axes often have one size, so that mixing them up gives a wrong value and no error."""
        size = self.pick(2, 3, 4, 8)
        shape = [self.pick(size, size, size, size, 1, 5, 17) for _ in range(self.pick(0, 1, 2, 2, 2, 3, 3, 4))]
        self.pool.append(Result(self.input(shape, dtype), 0, f"{dtype}{shape}"))
        return self.pool[-1]

    def apply(self, step, x):
        self.tolerance = x.tolerance
        out = step(self, x.tensor)
        if step not in EXACT:
            self.rounds(x.tensor.dtype, out.dtype)
        self.unread.pop(id(x), None)
        self.pool.append(result := Result(out, self.tolerance, f"{x.history} {step.__name__}"))
        self.unread[id(result)] = result

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def rounds(self, *dtypes):
        self.tolerance = max(self.tolerance, *(TOLERANCES.get(dtype, 0) for dtype in dtypes))

    def array(self, shape, dtype, scale=1.0):
        dtype = ir.DType.of(dtype)
        if dtype.is_float:
            return np.asarray(self.numbers.standard_normal(shape) * scale, dtype.numpy)
        limit = self.pick(4, 100, 2**33, 2**62)
        return np.asarray(self.numbers.integers(-limit, limit, shape)).astype(dtype.numpy)

    def input(self, shape, dtype, scale=1.0):
        self.drawn.append(array := self.array(shape, dtype, scale))
        return next(self.inputs) if self.inputs else self.client.tensor(array)

    def constant(self, shape, dtype, scale=1.0):
        """Often one that the program has used before."""
        key = (tuple(shape), dtype, scale, self.chance(0.2))
        if key not in self.constants:
            self.constants[key] = self.client.tensor(self.array(shape, dtype, scale))
        return self.constants[key]

    def operand(self, shape, dtype, scale=1.0):
        """An earlier value, a constant or a new input, which may be a transposed view."""
        fitting = [old for old in self.pool if (old.tensor.shape, old.tensor.dtype) == (tuple(shape), dtype)]
        if fitting and scale == 1 and self.chance(0.4):
            old = self.pick(*fitting)
            self.tolerance = max(self.tolerance, old.tolerance)
            return old.tensor
        make = self.pick(self.constant, self.input)
        if len(shape) > 1 and self.chance(0.3):
            order = self.order(len(shape))
            return ops.permute(make([shape[axis] for axis in order], dtype, scale), np.argsort(order).tolist())
        return make(shape, dtype, scale)

    def beside(self, x):
        """An operand that broadcasts against `x`, and may add an axis to it."""
        shape = [self.pick(size, size, 1) for size in x.shape][self.pick(0, 0, self.random.randint(0, x.ndim)) :]
        return self.operand([1, *shape] if len(shape) == x.ndim < 5 and self.chance(0.2) else shape, x.dtype)

    def number(self, value, x):
        """`value` as it is, or as a constant of one element, which may have more axes than `x`."""
        if self.chance(0.6):
            return value
        return self.client.tensor(np.full((1,) * self.pick(0, 1, min(x.ndim + 1, 5)), value, x.dtype.numpy))

    def order(self, rank):
        return self.random.sample(range(rank), rank)

    def axes(self, x):
        return tuple(sorted(self.order(x.ndim)[: self.random.randint(1, x.ndim)]))

    def shaped(self, x, shape):
        """A tensor of `shape` that depends on `x`."""
        if x.size == math.prod(shape):
            return x.reshape(shape)
        return self.input(shape, x.dtype) + ops.tanh(x.reshape((-1,))[0])


def step(*kinds, exact=False):
    """Adds a function from a program and a tensor to a tensor. An `exact` one rounds nothing."""

    def register(function):
        for kind in kinds:
            STEPS[kind].append(function)
        if exact:
            EXACT.add(function)
        return function

    return register


def with_axes(x, rank=1):
    return x if x.ndim >= rank else x.reshape((1,) * (rank - x.ndim) + x.shape)


@step("float", "float", "integer", "large", exact=True)
def view(p, x):
    x = with_axes(x)
    axis = p.random.randrange(x.ndim)
    start = p.random.randrange(x.shape[axis])
    return p.pick(
        lambda: ops.permute(x, p.order(x.ndim)),
        lambda: ops.transpose(x, axis, -1),
        lambda: x.reshape([x.shape[axis] for axis in p.order(x.ndim)]),
        lambda: ops.flatten(x, axis),
        lambda: ops.flip(x, p.axes(x)),
        lambda: x[(slice(None),) * axis + (slice(start, None, p.pick(1, 2, 3)),)],
        lambda: x[(slice(None),) * axis + (start,)],
        lambda: ops.expand(x, (*[1][x.ndim // 5 :], *(p.pick(1, 3) if size == 1 else size for size in x.shape))),
    )()


@step("float", "integer", exact=True)
def rejoin(p, x):
    x = with_axes(x)
    axis = p.random.randrange(x.ndim)
    cut, lead = p.random.randint(0, x.shape[axis]), (slice(None),) * axis
    cuts = p.pick((slice(cut, None), slice(cut)), (slice(0, None, 2), slice(1, None, 2)), (slice(cut), slice(None)))
    return ops.concat([x[(*lead, part)] for part in cuts], axis)


@step("float", "integer", exact=True)
def pad(p, x):
    x = with_axes(x)
    mode = p.pick("constant", "constant", "edge", "reflect")
    padding = [(p.pick(0, min(1, size - 1)), p.pick(0, 0, min(2, size - 1))) for size in x.shape]
    return ops.pad(x, padding, mode, p.pick(0, 0, 2) if mode == "constant" else 0)


@step("float", "integer", exact=True)
def clip(p, x):
    low, high = p.pick((0, 6), (1, 2), (0, None), (None, 1), (0, 0), *[(-2, -1), (-1, 1)] * (x.dtype != "u8"))
    return p.pick(
        lambda: ops.clamp(ops.relu(x), low, high),
        lambda: ops.relu(ops.clamp(x, low, high)),
        lambda: p.pick(ops.maximum, ops.minimum)(x, p.beside(x)),
        lambda: ops.abs(-x),
    )()


@step("float", "integer", exact=True)
def select(p, x):
    condition = p.input(x.shape, "f32") > 0
    return ops.where(~condition if p.chance() else condition, x, p.pick(p.beside(x), 0))


@step("float", "integer", exact=True)
def lookup(p, x):
    x = with_axes(x)
    axis = p.random.randrange(x.ndim)
    if p.chance():
        return ops.index_select(x, axis, p.client.tensor(p.numbers.integers(x.shape[axis], size=3)))
    return ops.gather(x, axis, p.input(x.shape, "i32") % x.shape[axis])


@step("float", "integer", exact=True)
def extreme(p, x):
    x = with_axes(x)
    by_place = (ops.argmax, ops.argmin) if not p.tolerance else ()  # Rounding could change which element wins.
    return p.pick(ops.max, ops.min, *by_place)(x, p.axes(x), keepdim=p.chance())


@step("float", exact=True)
def float_casts(p, x):
    if not p.tolerance and p.chance(0.3):
        return ops.cast(ops.cast(ops.clamp(x, -100, 100), p.pick("i8", "i32", "i64", "bool")), p.pick("f32", "i32"))
    for _ in range(p.pick(1, 2, 3)):
        x = ops.cast(x, dtype := p.pick("f32", "f32", "f64", "f64", "f16"))
        if p.tolerance or dtype == "f16":  # From f64, some round twice.
            p.rounds(dtype)
    return x


@step("integer", exact=True)
def integer_casts(p, x):
    for _ in range(p.pick(1, 2, 3)):
        x = ops.cast(x, p.pick("i8", "u8", "i16", "i32", "i64", "bool"))
    return ops.cast(x, "i64") if x.dtype == "bool" or p.chance() else ops.cast(x % 5, p.pick("f32", "f64"))


@step("integer", "integer", exact=True)
def integer_arithmetic(p, x):
    y = p.beside(x)
    divisor = ops.where(y == 0, 3, y)
    return p.pick(
        lambda: x * y + p.number(p.pick(0, 1), x),
        lambda: p.number(1, x) // divisor * x,
        lambda: x // divisor - x % divisor,
        lambda: x ** p.pick(0, 1, 2, 3, 11),
        lambda: x**y,
        lambda: ops.sign(x) * ops.cast(x < y, x.dtype),
    )()


@step("integer", exact=True)
def integer_sums(p, x):
    x = with_axes(x)
    return p.pick(
        lambda: p.pick(ops.sum, ops.prod)(x, p.axes(x), keepdim=p.chance()),
        lambda: ops.cumsum(x, -1),
        lambda: (x * p.pick(1, 3)) @ p.operand((x.shape[-1], 3)[: p.pick(1, 2)], x.dtype),
    )()


@step("float", "float", "large")
def arithmetic(p, x):
    y = p.beside(x)
    return p.pick(
        lambda: (x + y) * 0.7,
        lambda: y - x,
        lambda: x * ops.tanh(y),
        lambda: x / (ops.abs(y) + 0.5),
        lambda: p.number(p.pick(1, 1, 2), x) / (ops.abs(y) + 0.5) * x,
        lambda: x * (p.number(1, y) / (y * y + 1)),
    )()


@step("float")
def nearly_nothing(p, x):
    tiny = p.pick(0, 0, 1e-8)
    return p.pick(
        lambda: x * p.number(1 + tiny, x),
        lambda: x / p.number(1 - tiny, x),
        lambda: p.number(tiny, x) + x,
        lambda: p.number(tiny, x) - x,
    )()


@step("float", "large")
def activation(p, x):
    return p.pick(
        *(ops.relu, ops.sigmoid, ops.tanh, ops.silu, ops.leaky_relu, ops.gelu, ops.erf, ops.sin),
        lambda x: ops.gelu(x, "tanh"),
        lambda x: ops.log(ops.sigmoid(ops.clamp(x * 8, -8 if x.dtype == "f16" else -30, 30))) / 8,
        lambda x: ops.log1p(ops.exp(-ops.abs(x))),
        lambda x: p.pick(ops.softmax, ops.log_softmax)(with_axes(x), p.pick(0, -1)),
    )(x)


@step("float")
def written_gelu(p, x):
    def near(value):
        return p.number(p.pick(value, value, value, value * (1 + 5e-6), value * 1.1), x)

    other = p.pick(x, x, x, p.beside(x))
    if p.chance(0.3):
        return other * ops.sigmoid(x * near(p.pick(1, 1.702)))
    if p.chance():
        gate = ops.erf(x / near(math.sqrt(2))) + near(1)
    else:
        cubic = p.pick(lambda: x + x**3 * near(0.044715), lambda: x * (x * near(0.044715) * x + near(1)))()
        gate = ops.tanh(cubic * near(math.sqrt(2 / math.pi))) + near(1)
    return other * near(0.5) * gate if p.chance() else other * gate * near(0.5)


@step("float", "float", "large")
def written_norm(p, x):
    x = with_axes(x)
    axes = p.pick(-1, -1, -1, p.axes(x))
    centred = x - ops.mean(x, p.pick(axes, axes, axes, 0), keepdim=True) if p.chance(0.7) else x
    power = p.pick(lambda: centred**2, lambda: centred**2, lambda: centred**4, lambda: centred * centred)()
    spread = ops.sqrt(ops.mean(power, axes, keepdim=True) + p.pick(0.01, p.number(0.5, x)))
    gain = p.pick(p.constant(x.shape[-1:], x.dtype), p.beside(x))
    out = p.pick(centred, centred, centred, x) / spread * gain
    return p.pick(out, out + gain, out + gain, out + p.beside(x))


@step("float", "large")
def norm(p, x):
    x = with_axes(x, p.pick(2, 3))
    x = x + p.beside(x) if p.chance() else x
    row, channel = ([p.operand((x.shape[axis],), x.dtype) for _ in range(3)] for axis in (-1, 1))
    return p.pick(
        lambda: ops.layer_norm(x, row[0], p.pick(row[0], row[1], None), epsilon=0.01),
        lambda: ops.rms_norm(x, x.shape[-1:], row[0], eps=0.01),
        lambda: ops.group_norm(x, p.pick(1, x.shape[1]), *channel[:2], eps=0.01),
        lambda: batch_norm(p, x),
    )()


def batch_norm(p, x):
    gamma, beta, mean = (p.constant(x.shape[1:2], x.dtype, scale) for scale in (1, 1, 0.5))
    return ops.batch_norm(x, gamma, beta, mean, p.client.tensor(p.numbers.uniform(0.5, 2, x.shape[1]), x.dtype))


@step("float", "large")
def reduction(p, x):
    x = with_axes(x)
    axes, keepdim = p.axes(x), p.chance()
    return p.pick(
        lambda: ops.mean(x, axes, keepdim=keepdim),
        lambda: ops.sum(x / math.prod(x.shape[axis] for axis in axes), axes, keepdim=keepdim),
        lambda: ops.var(ops.tanh(x), axes, keepdim=keepdim),
        lambda: ops.cumsum(x, axes[0]) / x.shape[axes[0]],
    )()


@step("float", "float", "float")
def product(p, x):
    def scaled(value):
        factor = p.pick(0.3, 1.7, -1)
        factor = p.number(factor, value) if value.ndim != 1 else factor  # A vector must stay one.
        return p.pick(value, value, value, value * factor, value / factor, factor * value)

    x = with_axes(x)
    x = scaled(p.pick(x, ops.permute(x, p.order(x.ndim)), ops.transpose(x, -1, -min(x.ndim, 2))))
    batch, columns = p.pick((), (), x.shape[:-2]), p.pick(1, 3, 8, x.shape[-1])
    if p.chance(0.3):
        inner = x.shape[-2:][0]
        out = scaled(p.operand(p.pick((inner,), (*batch, columns, inner)), x.dtype, inner**-0.5)) @ x
    else:
        inner = x.shape[-1]
        out = x @ scaled(p.operand(p.pick((inner,), (*batch, inner, columns)), x.dtype, inner**-0.5))
    out = scaled(out)
    return p.pick(out, out + p.beside(out), ops.relu(out + p.beside(out)))


@step("float")
def product_and_batch_norm(p, x):
    x = with_axes(x)
    out = x.reshape((-1, x.shape[-1])) @ p.constant((x.shape[-1], 4), x.dtype, x.shape[-1] ** -0.5)
    return batch_norm(p, p.pick(out, out.T, out.reshape((1, 4, -1)), out.reshape((-1, 4, 1, 1))))


def image(p, x):
    if x.ndim == 4 and min(x.shape[2:]) > 2:
        return x
    return p.shaped(x, (p.pick(1, 2), p.pick(1, 3, 16), p.pick(4, 7), p.pick(4, 6)))


def zero_padded(p, x):
    return ops.pad(x, [(0, 0), (0, 0), (p.pick(0, 1, 3), 1), (1, p.pick(0, 2))]) if p.chance(0.4) else x


def convolved(p, x, channels, size, **options):
    depth = x.shape[1] // options.get("groups", 1)
    weight = p.pick(p.constant, p.constant, p.input)((channels, depth, size, size), x.dtype, depth**-0.5 / size)
    out = ops.conv2d(x, weight, p.pick(None, p.constant((channels,), x.dtype)), **options)
    for _ in range(p.pick(0, 1, 2, 3)):
        shape = p.pick((channels, 1, 1), (1, channels, 1, 1), out.shape[-1:], (), out.shape)
        out = p.pick(
            lambda out, shape: out + p.operand(shape, x.dtype),
            lambda out, shape: out * p.constant(shape, x.dtype, 0.7),
            lambda out, shape: batch_norm(p, out),
            lambda out, shape: p.pick(ops.relu, ops.leaky_relu, ops.tanh, ops.silu)(out),
            lambda out, shape: ops.clamp(out, p.pick(0, -1), 2),
        )(out, shape)
    return out


@step("float", "float")
def convolution(p, x):
    x = zero_padded(p, image(p, x))
    groups = p.pick(1, 1, x.shape[1])
    options = {"stride": p.pick(1, 1, 2), "padding": p.pick(0, 1, "same", [(0, 1), (2, 0)]), "groups": groups}
    return convolved(p, x, p.pick(1, 3, 16) if groups == 1 else groups * p.pick(1, 2), p.pick(1, 2, 3), **options)


@step("float", "large")
def pool(p, x):
    x = zero_padded(p, image(p, x))
    window = {"kernel_size": p.pick(2, 3), "stride": p.pick(1, 2), "padding": p.pick(0, 1), "ceil_mode": p.chance()}
    return p.pick(
        lambda: ops.max_pool2d(x, **window),
        lambda: ops.avg_pool2d(x, **window, count_include_pad=p.chance()),
        lambda: ops.adaptive_avg_pool2d(x, p.pick(1, 2, (3, 5))),
    )()


@step("float")
def resize(p, x):
    x = image(p, x)
    if x.shape[2] % 2 == x.shape[3] % 2 == 0 and p.chance():  # Space to depth, with its phases in any order.
        return ops.concat([x[:, :, phase // 2 :: 2, phase % 2 :: 2] for phase in p.order(4)], 1)
    mode = p.pick("nearest", "nearest_exact", "bilinear", "bilinear", "bicubic", "lanczos3")
    size = [p.pick(1, 3, size, 2 * size) for size in x.shape[2:]]
    return ops.interpolate(x, size, mode=mode, align_corners="nearest" not in mode and p.chance())


def attended(p, x, keys):
    batch, heads, queries, width = x.shape
    shape = (batch, p.pick(1, heads), keys, width)
    mask = p.pick(None, p.input((batch, 1, p.pick(1, queries), keys), "f32") > 0.5)
    return ops.attention(ops.tanh(x), p.operand(shape, x.dtype), p.operand(shape, x.dtype), mask, is_causal=p.chance())


@step("float")
def attention(p, x):
    return attended(p, image(p, x), p.pick(1, 4, 9))


@step("large")
def large_attention(p, x):
    return attended(p, p.shaped(x, (2, 4, 100, 32)), p.pick(100, 130))


@step("large", "large")
def large_product(p, x):
    rows, inner, columns = p.pick(1, 67, 256), p.pick(96, 300), p.pick(130, 256)
    x = p.shaped(x, (rows, inner)) if p.chance() else p.shaped(x, (inner, rows)).T
    weight = p.pick(p.constant, p.operand)((inner, columns), x.dtype, inner**-0.5)
    out = p.pick(ops.gelu, ops.relu, ops.silu)(ops.linear(x, weight, p.constant((columns,), x.dtype)))
    return x + out @ weight.T if p.chance() else out


@step("large", "large")
def large_convolution(p, x):
    """Wide enough for Winograd's method, and for layouts that hold channels in blocks."""
    x = p.shaped(x, (p.pick(1, 2), p.pick(32, 40, 64), p.pick(14, 28), p.pick(17, 28)))
    out = convolved(p, x, x.shape[1], 3, padding=1, groups=p.pick(1, 1, 1, x.shape[1]))
    return p.pick(out, ops.relu(out + x), convolved(p, out, 48, 1), ops.concat([out, x], 1))
