"""TensorFlow graphs that would take far more time or memory than their size suggests, or are wired wrongly."""

import struct
import weakref

import numpy as np
import pytest
from tensorflow_cases import raw_op, tf, v1, written

import opweave
from opweave import InvalidInputError, InvalidModelError, Limits, OutOfMemoryError, TimedOutError, UnsupportedError
from opweave.frontends.files import Files
from opweave.frontends.tensorflow import checkpoint, pipelines
from opweave.frontends.tensorflow.messages import message_class
from opweave.model_access import compile_for

Dataset = tf.data.Dataset
SMALL = Limits(memory_bytes=1 << 20, nodes=3000)
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
SIGNATURE = 'input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT }'


def runner(make, limits=None):
    """Runs what `make` gives, in a graph of its own."""
    with tf.Graph().as_default() as graph:
        built = written(graph, make())
    model = opweave.load(built.graph, ["reference"], limits=limits)
    for stage in built.setup:
        model.run({}, [], stage)
    return lambda **options: list(model.run({}, built.outputs, built.targets, **options).values())


def reader(make, limits=None):
    return runner(lambda: v1.data.make_one_shot_iterator(make()).get_next(), limits)


def endless():
    return Dataset.from_tensors(np.int64(1)).repeat()


def asleep():
    rows = endless()
    [variant] = raw_op("SleepDataset", rows._variant_tensor, tf.constant(2**62, tf.int64), **rows._flat_structure)
    return tf.data.experimental.from_variant(variant, rows.element_spec)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Dataset.range(2**62).skip(2**61),
        lambda: endless().batch(2**40),
        lambda: endless().shuffle(2**30),
        lambda: endless().filter(lambda x: x < 0),
        lambda: Dataset.from_tensors(np.zeros(0)).repeat().unbatch(),
        asleep,
    ],
)
def test_a_dataset_that_never_gives_an_element_obeys_the_timeout(make):
    with pytest.raises(TimedOutError):
        reader(make)(timeout=0.2)


def test_a_loop_over_an_endless_dataset_obeys_the_timeout():
    with pytest.raises(TimedOutError):
        runner(lambda: endless().reduce(np.int64(0), lambda total, x: total + x))(timeout=0.2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: endless().batch(2**40),
        lambda: endless().shuffle(2**30),
        lambda: endless().cache().skip(2**40),
        lambda: endless().batch(1).padded_batch(2, [2**20]),
    ],
)
def test_what_a_dataset_keeps_stays_within_the_limit(make):
    with pytest.raises(OutOfMemoryError, match=r"(?s)IteratorGetNext.*Limits\(memory_bytes"):
        reader(make, SMALL)()


def failing_at_one():
    return Dataset.range(4).map(lambda x: 6 // (x - 1))


def test_a_map_goes_on_after_an_element_has_failed():
    read = reader(failing_at_one)
    assert read() == [-6]
    with pytest.raises(InvalidInputError, match="zero"):
        read()
    assert read() + read() == [6, 3]
    with pytest.raises(InvalidInputError, match="the end of its dataset"):
        read()


@pytest.mark.parametrize("change", [lambda rows: rows.batch(1), lambda rows: rows.take(9), lambda rows: rows.repeat()])
def test_an_iterator_that_a_failure_has_stopped_does_not_claim_to_be_at_its_end(change):
    read = reader(lambda: change(failing_at_one()))
    read()
    for message in ("zero", "cannot go on", "cannot go on"):
        with pytest.raises(InvalidInputError, match=message):
            read()


def test_an_iterator_forgets_the_datasets_that_it_is_done_with():
    inner, cursor = pipelines.Dataset(pipelines.single, (np.array(1),)), pipelines.Cursor()
    assert list(pipelines.cached(cursor, inner, np.array(b"", object))) == [(1,)]
    watched = weakref.ref(inner)
    del inner
    assert watched() is None


def many_constants():
    return tf.add_n([tf.reduce_sum(tf.constant(float(at), shape=[100_000])) for at in range(5)])


def mostly_padding():
    long = tf.train.Example(features={"feature": {"a": {"int64_list": {"value": [0] * 1000}}}})
    feature = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    return tf.io.parse_example([long.SerializeToString(), *[b""] * 1000], {"a": feature})


def empty_rows():
    shape = v1.placeholder_with_default(tf.constant([2**30, 2], tf.int64), [2])
    return raw_op("SerializeManySparse", tf.zeros([0, 2], tf.int64), tf.zeros([0]), shape)


@pytest.mark.parametrize("make", [many_constants, mostly_padding, empty_rows])
def test_a_few_bytes_cannot_claim_more_than_the_limit(make):
    with pytest.raises(OutOfMemoryError, match=r"(?s)node .*Limits\(memory_bytes"):
        runner(make, SMALL)()


def node(name, op, *inputs, rest=FLOAT, field="node"):
    return f'{field} {{ name: "{name}" op: "{op}" input: {list(inputs)} {rest} }} '


def graph(*nodes, functions=()):
    zero = 'attr { key: "value" value { tensor { dtype: DT_FLOAT } } } attr { key: "dtype" value { type: DT_FLOAT } }'
    return node("x", "Const", rest=zero) + "".join(nodes) + f"library {{ {''.join(functions)} }}"


def function(name, *nodes, result="a", signature=SIGNATURE):
    body = "".join(node(*each, field="node_def") for each in nodes)
    return f'function {{ signature {{ name: "{name}" {signature} }} {body} ret {{ key: "b" value: "{result}" }} }}'


def doubling_calls():
    twice = [function(f"f{at}", ("p", f"f{at + 1}", "a"), ("q", f"f{at + 1}", "p:b"), result="q:b") for at in range(50)]
    return graph(node("y", "f0", "x"), functions=[*twice, function("f50")])


def nested_switches():
    tests = [node(f"p{at}", "IsNan", "x") for at in range(100)]
    switches = [node(f"s{at}", "Switch", f"s{at - 1}" if at else "x", f"p{at}") for at in range(100)]
    return graph(*tests, *switches, node("y", "Neg", "s99"))


def nested_frames():
    frame = FLOAT + ' attr { key: "frame_name" value { s: "f" } }'
    enters = [node(f"e{at}", "Enter", f"e{at - 1}" if at else "x", rest=frame) for at in range(70)]
    return graph(*enters, node("y", "Exit", "e69"))


def listing(kind, default):
    listed = SIGNATURE.replace("DT_FLOAT", 'DT_FLOAT number_attr: "N"', 1)
    signature = f'{listed} attr {{ name: "N" type: "{kind}" default_value {{ {default} }} }}'
    return graph(node("y", "f", "x"), functions=[function("f", signature=signature)])


def table_as_variable():
    types = "".join(f'attr {{ key: "{key}" value {{ type: DT_INT64 }} }}' for key in ("key_dtype", "value_dtype"))
    read = node("y", "ReadVariableOp", "t", rest='attr { key: "dtype" value { type: DT_INT64 } }')
    return graph(node("t", "HashTableV2", rest=types), read)


def variant_allocator():
    rest = 'attr { key: "T" value { type: DT_VARIANT } } attr { key: "shapes" value { list { shape {} } } }'
    return graph(node("a", "_ScopedAllocator", rest=rest), node("y", "Size", "a"))


BROKEN = {
    "doubling_calls": (doubling_calls(), UnsupportedError, "its nodes number more than the limit"),
    "nested_switches": (nested_switches(), UnsupportedError, "its conditions number more than the limit"),
    "nested_frames": (nested_frames(), UnsupportedError, "nesting of its loops"),
    "long_list": (listing("int", "i: 1000000"), UnsupportedError, 'tensors of function "f" number more'),
    "count_as_text": (listing("string", 's: "2"'), InvalidModelError, "must be of type int"),
    "long_index": (
        graph(node("y", "f", "x"), functions=[function("f", result="a:" + "1" * 5000)]),
        InvalidModelError,
        'node "y"',
    ),
    "inner_operator": (graph(node("y", "\\000frame", "x")), InvalidModelError, "may not contain NUL"),
    "table_as_variable": (table_as_variable(), InvalidModelError, "given a table, but it takes a variable"),
    "variant_for_numbers": (variant_allocator(), InvalidModelError, "attribute T is variant"),
}


@pytest.mark.parametrize(("text", "error", "message"), BROKEN.values(), ids=BROKEN)
def test_a_graph_is_refused_with_its_cause(text, error, message):
    with pytest.raises(error, match=message):
        opweave.load(text.encode(), limits=SMALL).run({}, ["y"])


def test_a_declared_size_cannot_unroll_endless_layers():
    with tf.Graph().as_default() as built:
        x, state, params = (v1.placeholder(tf.float32, shape) for shape in ([1, 1, 1], [2**30, 1, 1], [None]))
        raw_op("CudnnRNN", x, state, state, params, name="y")
    with pytest.raises(UnsupportedError, match="at most 256 layers"):
        compile_for(opweave.load(built.as_graph_def().SerializeToString()), ["y:0"])


@pytest.mark.parametrize("starts", [(0, 0), (0, 1), (0, 3)])
def test_the_slices_of_a_checkpoint_must_cover_their_tensor(tmp_path, starts):
    places = [f"4 {start},2" for start in (0, 1, 2)]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"), tensor_names=["v"] * 3, shape_and_slices=places, tensors=[[1.0, 2.0]] * 3
    )
    reader = checkpoint.Checkpoint(Files(tmp_path / "c.index"), "c")
    entry = message_class("BundleEntryProto").FromString(reader._entries[b"v"])
    reader._entries[checkpoint._slice_key(b"v", sliced(3).extent)] = reader._entries[
        checkpoint._slice_key(b"v", sliced(2).extent)
    ]
    del entry.slices[:]
    entry.slices.extend(map(sliced, starts))
    reader._entries[b"v"] = entry.SerializeToString()
    with pytest.raises(InvalidModelError, match=r"do not make up the whole|does not fit"):
        reader.tensor(b"v")


def sliced(start):
    return message_class("TensorSliceProto")(extent=[{"start": start, "length": 2}])


def test_keys_that_share_a_long_start_cannot_fill_the_memory():
    block = b"\x00\xff\x7f\x00" + b"k" * 16383 + b"\xff\x7f\x00\x00" * 2000 + bytes(4)
    table = memoryview(block + b"\0" + struct.pack("<I", checkpoint._checksum(block + b"\0")))
    with pytest.raises(InvalidModelError, match="far longer"):
        list(checkpoint._block(table, 0, len(block)))


@pytest.mark.parametrize("measure", [tf.size, lambda x: tf.shape(tf.reshape(x, [-1]))])
def test_a_size_beyond_int32_is_an_error_and_does_not_wrap(measure):
    with tf.Graph().as_default() as graph:
        row = v1.placeholder(tf.float32, [None], "row")
        name = measure(tf.broadcast_to(row, tf.tile(tf.shape(row), [2]))).name
    model = opweave.load(graph.as_graph_def().SerializeToString())
    assert model.run({"row": np.zeros(46340, "f")}, [name])[name] == 46340**2
    with pytest.raises(InvalidInputError, match="a size is 2147488281, but it must fit in int32"):
        model.run({"row": np.zeros(46341, "f")}, [name])
