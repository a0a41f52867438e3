"""Caffe2's operators as text, laid out as its Python helpers write them."""


class Ops(str):
    """The text of operators, which as an argument is a net."""

    def __add__(self, other):
        return Ops(f"{self}\n{other}")


def field(value):
    if isinstance(value, Ops):
        return f"n {{ {value} }}"
    if isinstance(value, list):
        return f"{'strings' if isinstance(value[0], str) else 'ints'}: {value}"
    kinds = {int: "i", float: "f", str: "s"}
    return f"{kinds[type(value)]}: {value!r}"


def op(kind, inputs, outputs, backward=False, **args):
    fields = " ".join(f'arg {{ name: "{name}" {field(x)} }}' for name, x in args.items() if x is not None)
    wiring = f"input: {inputs.split()} output: {outputs.split()}"
    return Ops(f'op {{ type: "{kind}" {wiring} is_gradient_op: {backward} {fields} }}')


def integer(name, value):
    return op("ConstantFill", "", name, shape=[1], value=value, dtype=2)


def block(ops, reads, writes):
    """A Do as `brew.cond` and `brew.loop` write it, with each blob under its outer name."""
    outer = f"{reads} {writes}".split()
    bound = {"inner_blobs": list(dict.fromkeys(outer)), "outer_blobs_idx": list(map(outer.index, dict.fromkeys(outer)))}
    return op("CreateScope", "", "scope") + op("Do", f"{reads} scope", f"{writes} scope", net=ops, **bound)


STEP = op("FC", "h_prev w b", "t", axis=2) + op("Add", "t x_t", "t", use_grad_hack=1) + op("Tanh", "t", "h_t")
LINKS = {
    "link_internal": ["h_prev", "h_t", "x_t"],
    "link_external": ["states", "states", "x"],
    "link_offset": [0, 1, 0],
    "alias_src": ["states", "states"],
    "alias_dst": ["all", "last"],
    "alias_offset": [1, -1],
    "recurrent_states": ["states"],
    "initial_recurrent_state_ids": [1],
    "timestep": "timestep",
    "outputs_with_grads": [0],
    "param": [2, 3],
    "step_net": STEP,
}


def recurrent(**changes):
    return op("RecurrentNetwork", "x h w b", "all last scopes", **LINKS | changes)


def recurrent_gradient(**changes):
    # The backward step net is never read, so it may hold anything.
    args = LINKS | {"backward_step_net": op("Unheard", "a", "b")} | changes
    return op("RecurrentNetworkGradient", "dy x h w b all last scopes", "dx dw db dh", backward=True, **args)
