"""Small random ONNX graphs. An operator's axes are drawn blindly, so many graphs mix rows."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# The lengths of other axes are drawn from these too, so that a wrong axis often fits.
ROWS = (1, 2, 3, 6)
END = 2**62


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class Builder:
    """Each step makes one float tensor of others. `shapes` has their shapes for each of ROWS."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.row = [self.pick([1, 2, 3, 4, 6]) for _ in range(self.pick([1, 2, 2, 3]))]
        self.shapes = {"x": [(rows, *self.row) for rows in ROWS]}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0]

    def constant(self, values):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weight(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def shape(self, tensor):
        return self.pick(self.shapes[tensor])

    def axis(self, tensor, more=0):
        rank = len(self.shape(tensor)) + more
        return int(self.random.integers(-rank, rank))

    def other(self):
        return self.pick(list(self.shapes))

    def length(self, tensor=None, axis=None):
        tensor = tensor or self.other()
        axis = self.axis(tensor) if axis is None else axis
        return self.node("Gather", self.node("Shape", tensor), [axis])

    def lengths(self, count):
        kinds = [self.length, self.length, lambda: [self.pick([0, 1, 2, 3])]]
        kinds.append(lambda: self.node("Mul", self.length(), self.length()))
        return [self.pick(kinds)() for _ in range(count)]

    def model(self, output):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", *self.row])
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        nodes = [*self.nodes, helper.make_node("Identity", [output], ["y"])]
        graph = helper.make_graph(nodes, "random", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])

    def holds_what_rows_give(self, session):
        x = self.weight(3, *self.row)
        alone = np.concatenate([session.run(None, {"x": row[None]})[0].ravel() for row in x])
        return np.allclose(np.sort(session.run(None, {"x": x})[0].ravel()), np.sort(alone))

    def attempt(self, step, tensor, careful=False):
        """What the step makes, or the same tensor if that does not run for every number of rows.

        A careful step may move values among rows, but does not change them."""
        nodes, weights = len(self.nodes), len(self.weights)
        try:
            made = step(self, tensor)
            session = session_of(self.model(made))
            inputs = [np.ones(shape, np.float32) for shape in self.shapes["x"]]
            shapes = [session.run(None, {"x": x})[0].shape for x in inputs]
            is_small = all(shape and 0 < np.prod(shape) < 10_000 for shape in shapes)
            if is_small and (not careful or self.holds_what_rows_give(session)):
                self.shapes[made] = shapes
                return made
        except Exception:  # ONNX Runtime's errors have no base class of their own.
            pass
        del self.nodes[nodes:], self.weights[weights:]
        return tensor


def unary(b, t):
    return b.node(b.pick(["Abs", "Neg", "Relu", "Softsign"]), t)


def binary(b, t):
    shape = [b.pick([1, length]) for length in b.shape(t)][b.pick([0, 1]) :]
    return b.node(
        b.pick(["Add", "Max", "Mul"]), t, b.pick([b.other(), b.other(), b.weight(*shape)])
    )


def reduction(b, t):
    op, keep = b.pick(["ReduceMax", "ReduceMean", "ReduceSum"]), b.pick([0, 1])
    reduced = b.node(op, t, *b.pick([[], [[b.axis(t)]], [[b.axis(t)]]]), keepdims=keep)
    return b.pick([reduced, b.node("Add", t, reduced)] if keep else [reduced])


def along_axis(b, t):
    op = b.pick(["CumSum", "LayerNormalization", "LpNormalization", "Softmax", "Split", "TopK"])
    if op == "CumSum":
        return b.node(op, t, b.axis(t))
    if op == "Split":
        return b.node(op, t, axis=b.axis(t), num_outputs=2, outputs=2)
    if op == "TopK":
        return b.node(op, t, b.length(), axis=b.axis(t), outputs=2)
    if op == "LayerNormalization":
        axis = b.axis(t)
        return b.node(op, t, b.weight(*b.shape(t)[axis:]), axis=axis)
    return b.node(op, t, axis=b.axis(t))


def transpose(b, t):
    return b.node("Transpose", t, perm=b.random.permutation(len(b.shape(t))).tolist())


def reshape(b, t):
    lengths = b.lengths(b.pick([1, 1, 2, 3]))
    lengths.insert(b.pick(range(len(lengths) + 1)), [-1])
    return b.node("Reshape", t, b.node("Concat", *lengths, axis=0))


def rerank(b, t):
    op = b.pick(["Flatten", "Squeeze", "Unsqueeze", "Reshape"])
    if op == "Flatten":
        return b.node(op, t, axis=b.axis(t))
    if op == "Reshape":
        return b.node(op, t, b.node("Shape", b.other()))
    return b.node(op, t, *b.pick([[], [[b.axis(t, op == "Unsqueeze")]]]))


def product(b, t):
    if b.pick([0, 1]):
        return b.node("MatMul", t, b.weight(b.shape(t)[-1], b.pick([2, 3])))
    return b.node("MatMul", t, transpose(b, b.other()))


def einsum(b, t):
    other = b.other()
    if any(len(set(map(len, b.shapes[each]))) > 1 or len(b.shape(each)) > 4 for each in (t, other)):
        return t  # ONNX Runtime ends the process where a term is not of its input's rank.
    terms = [
        "".join(b.random.permutation(list("abcd"))[: len(b.shape(each))]) for each in (t, other)
    ]
    kept = b.random.permutation(sorted(set("".join(terms))))[: b.pick([1, 2, 3])]
    return b.node("Einsum", t, other, equation=f"{','.join(terms)}->{''.join(kept)}")


def concat(b, t):
    return b.node("Concat", t, b.pick([t, b.other()]), axis=b.axis(t))


def cut(b, t):
    start, end, step = b.pick([(0, END, 1), (0, 1, 1), (1, END, 1), (-1, -END, -1), (0, 3, 1)])
    return b.node("Slice", t, [start], b.pick([[end], [end], b.length()]), [b.axis(t)], [step])


def shift(b, t):
    axis = b.axis(t)
    return b.node("Pad", t, b.pick([[1, -1], [0, 1], [0, 0]]), np.float32(0), [axis])


def repeat(b, t):
    count = len(b.shape(t))
    lengths = [b.pick([[1], [1], [2], b.length()]) for _ in range(count)]
    if b.pick([0, 1]):
        return b.node("Tile", t, b.node("Concat", *lengths, axis=0))
    return b.node("Expand", t, b.node("Concat", *b.lengths(b.pick([0, 1])), *lengths, axis=0))


def positions(b):
    return b.node("Range", 0, b.node("Squeeze", b.length()), 1)


def gather(b, t):
    found = b.node("ArgMax", b.other(), axis=b.pick([0, -1]), keepdims=0)
    reversed_ = b.node("Slice", positions(b), [-1], [-END], [0], [-1])
    return b.node("Gather", t, b.pick([0, [0], found, positions(b), reversed_]), axis=b.axis(t))


def gather_flattened(b, t):
    """As exporters write x[arange(rows), i]."""
    start = b.node("Mul", positions(b), b.length())
    offset = b.pick([0, 1, b.node("ArgMax", b.other(), axis=-1, keepdims=0)])
    return b.node("Gather", b.node("Reshape", t, [-1]), b.node("Add", start, offset))


def count(b, t):
    counted = b.node("Cast", b.pick([b.length(), b.node("Size", t), positions(b)]), to=1)
    return b.node("Mul", t, counted)


def ones(b, t):
    one = numpy_helper.from_array(np.ones(1, np.float32))
    shape = b.node("Concat", *b.lengths(b.pick([1, 2])), axis=0)
    made = b.node("ConstantOfShape", shape, value=one)
    return b.node("Mul", t, b.pick([made, b.node("CumSum", made, 0), b.node("ReduceSum", made)]))


def quantise(b, t):
    return b.node("Cast", b.node("DynamicQuantizeLinear", t, outputs=3), to=1)


def choose(b, t):
    source = b.pick([b.other(), b.node("Cast", b.length(), to=1)])
    large = b.node("Greater", b.node("ReduceMax", source), np.float32(2))
    branches = {}
    for name, op in (("then_branch", "Neg"), ("else_branch", "Abs")):
        result = helper.make_tensor_value_info(f"{name}{len(b.nodes)}", TensorProto.FLOAT, None)
        node = helper.make_node(op, [t], [result.name])
        branches[name] = helper.make_graph([node], name, [], [result])
    return b.node("If", large, **branches)


def rows_first(b, t):
    """Gives the output one row for each row, whether or not it is that row's own."""
    varying = [len(set(lengths)) > 1 for lengths in zip(*b.shapes[t], strict=True)]
    if b.pick([0, 1, 1]):
        t = b.node("Transpose", t, perm=np.argsort(~np.array(varying), kind="stable").tolist())
    return b.node("Reshape", t, b.node("Concat", b.length("x", 0), [-1], axis=0))


STEPS = [unary, binary, binary, reduction, along_axis, along_axis, transpose, transpose, reshape]
STEPS += [reshape, rerank, rerank, product, einsum, concat, cut, shift, repeat, gather]
STEPS += [gather_flattened, count, ones, quantise, choose]


def random_graph(seed):
    """A model of the input `x`, and the shape of one of its rows."""
    builder = Builder(seed)
    tensor, size = "x", builder.pick([2, 3, 4, 6])
    for _ in range(4 * size):
        if len(builder.shapes) <= size:
            # Otherwise most proofs would end at their first steps.
            careful = seed % 4 > 0 and len(builder.shapes) < size
            tensor = builder.attempt(builder.pick(STEPS), tensor, careful)
    return builder.model(builder.attempt(rows_first, tensor)), builder.row
