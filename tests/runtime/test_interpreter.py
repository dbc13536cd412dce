"""NumPy gives what JAX's own compiled program gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from scl_jax.runtime.interpreter import interpreted

X = np.random.default_rng(0).normal(size=(3, 4, 8)).astype(np.float32)
BITS = np.random.default_rng(0).integers(256, size=(3, 4, 8), dtype=np.uint8)
FUNCTIONS = {
    "arithmetic": lambda x, _: jax.nn.sigmoid(x) / jnp.sqrt(abs(x) + 1) - jax.nn.relu(-x) ** 3,
    "rounding": lambda x, _: (jnp.rint(x * 2), jax.lax.round(jnp.floor(x) + 0.5)),
    "whole numbers": lambda x, _: (x * 9).astype(int) // 4,
    "complex numbers": lambda x, _: abs(jnp.exp(1j * x).conj() + x).imag + (1j * x).real,
    "reductions": lambda x, _: (x.sum((0, 2)), x.min(1), x.argmax(2), (x > 0).all(0), x.argmin()),
    "products": lambda x, _: (jnp.einsum("abc,dbc->bda", x, x), x[0, 0] @ x[1].T, x[0] @ x[1, 1]),
    "slices": lambda x, _: jnp.concatenate(jnp.split(x[::-1, 1:, ::2], [1], axis=2)[::-1], 2).T,
    "padding": lambda x, _: (jnp.pad(x, 1), jax.lax.pad(x[0], 2.0, [(1, -1, 0), (0, 0, 1)])),
    "indexing": lambda x, _: (x[np.array([2, 0]), :, np.array([1, 7])], x[:, np.array([[3, 1]])]),
    "indexing in a batch": lambda x, _: jax.vmap(lambda y: y[y[:, 0].argmax()])(x),
    "indexing past the end": lambda x, _: x.at[np.array([1, 5])].get(mode="fill", fill_value=7),
    "bits": lambda _, b: (jnp.bitwise_count(~b >> 1 | b << 2), jnp.unpackbits(b, axis=1)),
    "words": lambda _, b: jax.lax.bitcast_convert_type(b.reshape(3, 8, 4), jnp.uint32),
    "bytes": lambda x, _: jax.lax.bitcast_convert_type(x, jnp.uint8),
    "named axes": lambda x, _: jax.vmap(lambda y: y - jax.lax.pmean(y, "k"), axis_name="k")(x),
    "a loop": lambda x, _: jax.lax.map(lambda y: {"sum": y.sum(), "one": 1.0}, x),
    "what it leaves to JAX": lambda x, _: jnp.sort(jnp.tanh(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_jit(name):
    ours, theirs = interpreted(FUNCTIONS[name])(X, BITS), jax.jit(FUNCTIONS[name])(X, BITS)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for found, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(found, np.asarray(wanted), atol=1e-5, strict=True)


def test_it_traces_once_for_each_shape():
    shapes = []
    double = interpreted(lambda x: shapes.append(x.shape) or 2 * x)
    for x in (X, X + 1, X[0]):
        np.testing.assert_array_equal(double(x), 2 * x)
    assert shapes == [X.shape, X[0].shape]
