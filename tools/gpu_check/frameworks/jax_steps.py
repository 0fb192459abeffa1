"""A few jitted training steps in JAX."""

import sys

import jax
import jax.numpy as jnp


def loss(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return jnp.mean(jnp.tanh(batch @ weights) ** 2)


def main() -> None:
    if jax.default_backend() != "gpu":
        print("this JAX has no CUDA back end")
        sys.exit(77)
    step = jax.jit(lambda weights, batch: weights - 0.1 * jax.grad(loss)(weights, batch))
    weights, batch = jnp.ones((512, 512)), jnp.ones((256, 512))
    for _ in range(20):
        weights = step(weights, batch)
    weights.block_until_ready()


if __name__ == "__main__":
    main()
