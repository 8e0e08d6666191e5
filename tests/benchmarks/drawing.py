"""Random programs. A family is a function from a `Draw` to a function for JAX and its arguments."""

import dataclasses
import math
import random
import zlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

FAMILIES = {}
FLOATS = ("float32",) * 5 + ("float64", "bfloat16", "float16")


def family(function):
    FAMILIES[function.__name__] = function
    return function


@dataclasses.dataclass
class Argument:
    """An array that is made only if the program is run."""

    shape: tuple
    dtype: np.dtype
    make: Callable

    def spec(self):
        return jax.ShapeDtypeStruct(self.shape, self.dtype)


class Draw(random.Random):
    """The choices of one program, which is named as in ``pool:17``.

    `scale` multiplies the sizes of its arrays. With `exact` it has the same values in f64.
    """

    def __init__(self, name, scale=1, exact=False):
        super().__init__(name)
        self.name, self.scale, self.exact = name, scale, exact
        self.notes = []
        self.own_float = self.choice(FLOATS)

    def program(self):
        function, *arguments = FAMILIES[self.name.partition(":")[0]](self)
        return function, arguments

    def note(self, **choices):
        self.notes += [f"{name}={value}".replace(" ", "") for name, value in choices.items()]

    def one_of(self, **named):
        """Return one of the values, and note its name."""
        self.notes.append(name := self.choice(list(named)))
        return named[name]

    def sometimes(self, chance=0.5):
        return self.random() < chance

    def size(self, least, most):
        """Return a size, with each order of magnitude as likely as another. Some are round."""
        size = round(math.exp(self.uniform(math.log(least), math.log(max(least, most)))))
        return max(least, 2 ** int(math.log2(size))) if self.sometimes(0.3) else size

    def elements(self, least=2**13, most=2**21):
        return self.size(least, most) * self.scale

    def dims(self, rank, elements):
        """Return sizes whose product is near `elements`, however lopsided."""
        dims = []
        for left in range(rank, 1, -1):
            dims.append(self.size(1, elements ** (2 / (left + 0.5))))
            elements = max(1, elements // dims[-1])
        return self.shuffled([*dims, elements])

    def shuffled(self, items):
        return tuple(self.sample(list(items), len(items)))

    def wide_floats_only(self):
        self.own_float = self.choice(["float32", "float64"])

    @property
    def float(self):
        return jnp.dtype("float64" if self.exact else self.own_float)

    def floats(self, *shape, formula=lambda x: x):
        """Return an argument: `formula` of standard normal values."""
        generator = self._generator(self.own_float, shape)

        def make():
            values = formula(generator().standard_normal(shape, np.float32))
            return np.asarray(values).astype(jnp.dtype(self.own_float)).astype(self.float)

        return Argument(shape, self.float, make)

    def complexes(self, *shape):
        real, imaginary = self.floats(*shape), self.floats(*shape)
        dtype = np.result_type(self.float, np.complex64)
        return Argument(shape, dtype, lambda: (real.make() + 1j * imaginary.make()).astype(dtype))

    def integers(self, *shape, low=0, high=100, dtype="int32"):
        generator = self._generator(dtype, shape)
        return Argument(
            shape, np.dtype(dtype), lambda: generator().integers(low, high, shape, dtype)
        )

    def keys(self, *shape):
        """Return numbers to order. They may have many ties, or be in order already."""
        return self.choice(
            [
                lambda: self.floats(*shape),
                lambda: self.floats(*shape),
                lambda: self.floats(*shape, formula=lambda x: np.round(x) + 0.5),
                lambda: self.floats(*shape, formula=np.sort),
                lambda: self.integers(*shape, high=2**31 - 1, dtype=self.choice(["i4", "i8"])),
                lambda: self.integers(*shape, dtype=self.choice(["u1", "i1", "i2", "i4"])),
            ]
        )()

    def maybe_constant(self, function, *arguments):
        """Return a program, whose last argument may have become a constant."""
        if self.sometimes(0.6) or math.prod(arguments[-1].shape) > 2**22:
            return function, *arguments
        self.notes.append("constant")
        weights = arguments[-1].make()
        return lambda *others: function(*others, jnp.asarray(weights)), *arguments[:-1]

    def maybe_gradient(self, function, *arguments, chance=0.3):
        """Return a program, or its gradient with respect to some of its arguments."""
        if not self.sometimes(chance):
            return function, *arguments
        chosen = sorted(self.sample(range(len(arguments)), self.randint(1, len(arguments))))
        self.note(gradient=chosen)
        result = jax.eval_shape(function, *(argument.spec() for argument in arguments))

        def gradient(cotangent, *primals):
            gradients = jax.vjp(function, *primals)[1](cotangent)
            return [gradients[index] for index in chosen]

        return gradient, self.floats(*result.shape), *arguments

    def _generator(self, dtype, shape):
        self.notes.append(f"{jnp.dtype(dtype)}{list(shape)}".replace(" ", ""))
        seed = zlib.crc32(self.name.encode()), len(self.notes)
        return lambda: np.random.default_rng(seed)
