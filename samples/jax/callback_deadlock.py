"""A JAX job on the CPU that hangs after its first epoch, and never touches CUDA.

Today's JAX rejects the doubly donated buffer of poets-ai/elegy 246, so this reaches the same
symptom another way. The epoch's summary is computed under the metrics' lock, and the computation
calls back into Python to log, which needs that lock. With --unlocked it runs to its end.
"""

import argparse
import contextlib
import threading

import jax
import jax.numpy as jnp
from jax.experimental import io_callback

jax.config.update("jax_platforms", "cpu")

history: list[float] = []
history_lock = threading.Lock()


def log(value: jax.Array) -> None:
    with history_lock:
        history.append(float(value))


@jax.jit
def train_step(weights: jax.Array, inputs: jax.Array) -> jax.Array:
    return weights - 0.1 * jax.grad(lambda w: jnp.mean((inputs @ w - 1) ** 2))(weights)


@jax.jit
def summarize(weights: jax.Array) -> jax.Array:
    norm = jnp.linalg.norm(weights)
    io_callback(log, None, norm, ordered=True)
    return norm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unlocked", action="store_true")
    options = parser.parse_args()

    weights, inputs = jnp.zeros(8), jnp.eye(8)
    for epoch in range(2):
        for _ in range(10):
            weights = train_step(weights, inputs)
        print(f"epoch {epoch} done", flush=True)
        with contextlib.nullcontext() if options.unlocked else history_lock:
            summarize(weights).block_until_ready()
            jax.effects_barrier()
    print(f"norms: {history}")


if __name__ == "__main__":
    main()
