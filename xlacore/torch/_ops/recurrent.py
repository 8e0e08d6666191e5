"""Recurrent layers as loops. PyTorch's decomposition would unroll them, for one length only."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xlacore._support import UnsupportedError
from xlacore.ir import Tensor
from xlacore.ir import tensor as xp
from xlacore.torch._ops._call import Call, lowers
from xlacore.torch._ops.products import linear

Cell = Callable[..., list[Tensor]]
"""Takes the products of the input and of the output before, and the state. Returns the state."""

_sigmoid = functools.partial(xp.elementwise, "logistic")


def _gates(x: Tensor, count: int) -> tuple[Tensor, ...]:
    return xp.unstack(x.reshape(*x.shape[:-1], count, -1), axis=-2)


def _lstm(given: Tensor, fed_back: Tensor, _: Tensor, memory: Tensor) -> list[Tensor]:
    admits, keeps, new, shows = _gates(given + fed_back, 4)
    memory = _sigmoid(keeps) * memory + _sigmoid(admits) * xp.tanh(new)
    return [_sigmoid(shows) * xp.tanh(memory), memory]


def _gru(given: Tensor, fed_back: Tensor, old: Tensor) -> list[Tensor]:
    resets, keeps, _ = _gates(given + fed_back, 3)
    new = xp.tanh(_gates(given, 3)[2] + _sigmoid(resets) * _gates(fed_back, 3)[2])
    return [new + _sigmoid(keeps) * (old - new)]


def _scan(
    step: Callable[..., Any], inputs: Sequence[Tensor], first: Sequence[Tensor], is_reversed: bool
) -> list[Tensor]:
    """Run over the first axis of `inputs`, and return the outputs and the last state.

    `step` takes a row of each input, then the state, and returns an output, then the state.
    `first` has a tensor that is like an output, then the state.
    """
    length = len(inputs[0])

    def body(count: Tensor, outputs: Tensor, *state: Tensor) -> list[Tensor]:
        time = length - 1 - count if is_reversed else count
        output, *rest = step(*(xp.dynamic_slice(x, 0, time, 1)[0] for x in inputs), *state)
        zero = xp.zeros_like(time)
        return [outputs.apply("dynamic_update_slice", output[None], time, zero, zero), *rest]

    outputs = xp.zeros((length, *first[0].shape), dtype=inputs[0].dtype, device=inputs[0].device)
    return xp.while_loop(body, [outputs, *first[1:]], length)


def _layer(
    cell: Cell, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], is_reversed: bool
) -> list[Tensor]:
    """Run over the first axis of `x`, and return the outputs and the last state.

    `weights` has two matrices, then two biases if there are any, and then any projection.
    """
    biases = weights[2:4] if len(weights) > 3 else (None, None)

    def step(given: Tensor, *state: Tensor) -> list[Tensor]:
        output, *rest = cell(given, linear(state[0], weights[1], biases[1]), *state)
        output = linear(output, weights[-1]) if len(weights) % 2 else output
        return [output, output, *rest]

    return _scan(step, [linear(x, weights[0], biases[0])], [state[0], *state], is_reversed)


def _stack(
    cell: Cell, op: Call, x: Tensor, start: Any, weights: Sequence[Tensor], *rest: Any
) -> Any:
    _, depth, dropout, is_training, is_bidirectional, has_batch_first = rest
    if dropout and is_training and depth > 1:
        raise UnsupportedError("it has dropout between its layers; call eval() on the model")
    x, starts = x.swapaxes(0, int(has_batch_first)), [start] if isinstance(start, Tensor) else start
    count, last_states = len(weights) // len(starts[0]), list[list[Tensor]]()
    for _ in range(depth):
        halves = []
        for is_reversed in (False, True)[: 1 + is_bidirectional]:
            index = len(last_states)
            own = weights[index * count : (index + 1) * count]
            outputs, *state = _layer(cell, x, [s[index] for s in starts], own, is_reversed)
            halves.append(outputs)
            last_states.append(state)
        x = xp.concat(halves, axis=-1)
    return x.swapaxes(0, int(has_batch_first)), *map(xp.stack, zip(*last_states, strict=True))


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, fed_back, _: [xp.tanh(given + fed_back)],
    "rnn_relu": lambda given, fed_back, _: [xp.maximum(given + fed_back, 0)],
}
for _name, _cell in _CELLS.items():
    lowers(f"{_name}.input")(functools.partial(_stack, _cell))


@lowers("mkldnn_rnn_layer")
def _lstm_layer(op: Call, x: Tensor, *rest: Any) -> Any:
    weights, starts, is_reversed, has_biases = rest[:4], rest[4:6], rest[6], rest[11]
    state = [start.reshape(start.shape[-2:]) for start in starts]
    outputs, *state = _layer(_lstm, x, state, weights if has_biases else weights[:2], is_reversed)
    return outputs, *(own.reshape(starts[0].shape) for own in state), 0


@lowers("mkldnn_rnn_layer_backward")
def _lstm_layer_backward(op: Call, *arguments: Any) -> Any:
    """The gates are computed again, for all steps at once."""
    tensors: list[Any] = [None if own is None else op.widen(own) for own in arguments[:13]]
    x, weights, feedback, *biases, start, memory, outputs = tensors[:8]
    is_reversed, has_biases, dims = arguments[13], arguments[17], outputs.shape[1:]
    of_outputs, *of_state = (
        xp.zeros(shape, dtype=op.wide) if own is None else own.reshape(shape)
        for own, shape in zip(tensors[10:], (outputs.shape, dims, dims), strict=True)
    )

    def before(steps: Tensor, first: Tensor) -> Tensor:
        first = first.reshape(1, *dims)
        return xp.concat([steps[1:], first] if is_reversed else [first, steps[:-1]])

    def remember(keeps: Tensor, added: Tensor, memory: Tensor) -> list[Tensor]:
        return [keeps * memory + added] * 2

    def step(given: Tensor, keeps: Tensor, shown: Tensor, slopes: Tensor, *state: Tensor) -> Any:
        of_output = state[0] + given
        of_memory = state[1] + of_output * shown
        of_gates = xp.concat([of_memory] * 3 + [of_output], axis=-1) * slopes
        return of_gates, of_gates @ feedback, of_memory * keeps

    earlier = before(outputs, start)
    gates = linear(x, weights) + linear(earlier, feedback) + (sum(biases) if has_biases else 0)
    (admits, keeps, _, shows), new = _gates(_sigmoid(gates), 4), xp.tanh(_gates(gates, 4)[2])
    memories = _scan(remember, [keeps, admits * new], [memory.reshape(dims)] * 2, is_reversed)[0]
    squashed = xp.tanh(memories)
    slopes = [
        new * admits * (1 - admits),
        before(memories, memory) * keeps * (1 - keeps),
        admits * (1 - new * new),
        squashed * shows * (1 - shows),
    ]
    inputs = [of_outputs, keeps, shows * (1 - squashed * squashed), xp.concat(slopes, axis=-1)]
    of_gates, *of_state = _scan(step, inputs, [gates[0], *of_state], not is_reversed)
    return (
        of_gates @ weights,
        *(xp.tensordot(of_gates, own, axes=([0, 1], [0, 1])) for own in (x, earlier)),
        *[of_gates.sum((0, 1)) if has_biases else 0] * 2,
        *(own.reshape(start.shape) for own in of_state),
    )
