"""Recurrent layers as scans, so that the size of a program does not grow with the sequence."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from .layers import apply_linear

type States = tuple[Array, ...]  # the hidden state, and for an LSTM the cell state
# From the input's and the hidden state's affine maps, and the previous states, to the next states.
type Cell = Callable[[Array, Array, States], States]


def update_lstm(from_input: Array, from_hidden: Array, states: States) -> States:
    input_gate, forget_gate, candidate, output_gate = jnp.split(from_input + from_hidden, 4, -1)
    retained = jax.nn.sigmoid(forget_gate) * states[1]
    cell = retained + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell


def update_gru(from_input: Array, from_hidden: Array, states: States) -> States:
    inputs, hiddens = jnp.split(from_input, 3, -1), jnp.split(from_hidden, 3, -1)
    reset_gate, update_gate = (jax.nn.sigmoid(inputs[gate] + hiddens[gate]) for gate in (0, 1))
    candidate = jnp.tanh(inputs[2] + reset_gate * hiddens[2])
    return (candidate + update_gate * (states[0] - candidate),)


def scan_sequence(
    cell: Cell, x: Array, states: States, weights: Sequence[Array], has_biases: bool, reverse: bool
) -> tuple[States, Array]:
    """`weights` has two matrices, then two biases if any, then an LSTM's projection if any."""
    input_bias, hidden_bias = weights[2:4] if has_biases else (None, None)

    def step_cell(states: States, from_input: Array) -> tuple[States, Array]:
        hidden, *others = cell(from_input, apply_linear(states[0], weights[1], hidden_bias), states)
        if len(weights) % 2:
            hidden = apply_linear(hidden, weights[-1])
        return (hidden, *others), hidden

    return lax.scan(step_cell, states, apply_linear(x, weights[0], input_bias), reverse=reverse)


def apply_recurrent_layers(
    cell: Cell,
    x: Array,
    initial_states: Array | States,
    weights: Sequence[Array],
    has_biases: bool,
    layer_count: int,
    _dropout_rate: float,
    _is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    direction_count = 1 + is_bidirectional
    weight_count = len(weights) // (layer_count * direction_count)
    x = x.swapaxes(0, 1) if batch_first else x
    final_states = []
    for layer in range(layer_count):
        outputs = []
        for direction in range(direction_count):
            index = layer * direction_count + direction
            states = tuple(state[index] for state in jax.tree.leaves(initial_states))
            layer_weights = weights[index * weight_count : (index + 1) * weight_count]
            states, output = scan_sequence(
                cell, x, states, layer_weights, has_biases, direction == 1
            )
            final_states.append(states)
            outputs.append(output)
        x = jnp.concatenate(outputs, -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(jnp.stack, zip(*final_states, strict=True))


CELLS: dict[str, Cell] = {
    "lstm": update_lstm,
    "gru": update_gru,
    "rnn_tanh": lambda from_input, from_hidden, _: (jnp.tanh(from_input + from_hidden),),
    "rnn_relu": lambda from_input, from_hidden, _: (jax.nn.relu(from_input + from_hidden),),
}

OPERATORS = {
    f"{name}.input": functools.partial(apply_recurrent_layers, cell) for name, cell in CELLS.items()
}
