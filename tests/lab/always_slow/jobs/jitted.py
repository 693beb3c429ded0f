"""A perceptron in JAX, whose calls return before the GPU has done them."""

import clock
import jax
from tqdm import trange


def loss_of(layers, batch):
    for weights in layers:
        batch = jax.nn.tanh(batch @ weights)
    return batch.var()


@jax.jit
def update(layers, batch):
    loss, gradients = jax.value_and_grad(loss_of)(layers, batch)
    return [weights - 1e-3 * each for weights, each in zip(layers, gradients, strict=True)], loss


key = jax.random.key(0)
layers, batch = [jax.random.normal(key, (4096, 4096)) / 64] * 8, jax.random.normal(key, (16384, 4096))
for _ in trange(100_000):
    layers, loss = update(layers, batch)
    clock.lap("model")
    if clock.step():
        break
