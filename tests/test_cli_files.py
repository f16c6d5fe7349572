"""What `opweave run` reads and writes. The models hand their inputs back, so that the tests see what was read."""

import contextlib
import io
import json
import os
import pty
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from commands import DIGITS, opweave_in
from onnx import numpy_helper
from onnx.helper import make_node
from oracle import declare, declare_like, make_model
from PIL import Image

FLOWERS = [("sepal_length", "f", ["n", 1]), ("count", "i8", ["n"]), ("kind", object, ["n", 1])]
CLEAN = {"sepal_length=": [[5.5], [1200.25]], "count=": [3, -4], "kind=": [["rosé"], ["a, b"]]}


@pytest.fixture
def echo(tmp_path):
    def run(inputs, files, options="", command="run model.onnx --provider reference --json"):
        declared = [declare(*each) if isinstance(each, tuple) else each for each in inputs]
        nodes = [make_node("Identity", [each.name], [f"{each.name}="]) for each in declared]
        (tmp_path / "model.onnx").write_bytes(make_model(nodes, declared, [node.output[0] for node in nodes]))
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return opweave_in(tmp_path, f"{command} {' '.join(files)} {options}")

    return run


@pytest.mark.parametrize(
    "text",
    [
        'sepal_length,count,kind\n5.5,3,rosé\n1200.25,-4,"a, b"\n',
        "\ufeffsepal_length;count;kind\r\n5,5;3;rosé\r\n;;\r\n\r\n1.200,25;-4;a, b\r\n;;\r\n",
        "KIND\tSepal Length\tCount\tremark\nrosé\t5.5\t3.0\t\na, b\t1,200.25\t\u22124\tx",
        'sep=;\nFlowers of 2024;;;\n\n;count ; kind;sepal_length\n0;3;rosé;5.5\n1;-4;"a, b";1.20025E+03\n',
        'sepal_length,count,kind,\r"5,5",3,rosé,\rsepal_length,count,kind,\r"1200,25",-4,"a, b",\r',
    ],
)
def test_a_table_gives_the_same_however_it_is_saved(echo, text):
    assert echo(FLOWERS, {"t.csv": text}) == echo(FLOWERS, {"t.json": json.dumps({k[:-1]: CLEAN[k] for k in CLEAN})})
    assert echo(FLOWERS, {"t.csv": text}).json == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sepal_length,kind\n1,a", 'has no column "count", which the model needs'),
        ("sepal_length,count,kind\n1,2.5,a", 'line 2, column "count": "2.5" is not a value of int64'),
        ("sepal_length,count,kind\n1,,a", 'line 2, column "count": the cell is empty'),
        ("sepal_length,count,kind\n5,5,3,a", "line 2: it has 4 cells"),
        ("sepal_length;count;kind\n1,234;3;a", 'line 2: in "1,234" the mark may stand before decimals or between'),
        ("sepal_length;count;kind\n1,5;3;a\n1.5;3;a", '"1.5" is not a value of float32. The decimal mark is ","'),
        ("sepal_length,count,kind,Count \n1,2,a,3".replace("count", "COUNT"), '2 columns that are called "count"'),
        ("sepal_length,count,kind\n1,2,rosé".encode("cp1252"), "line 2: the text is not UTF-8"),
        ("sepal_length,count,kind\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_doubtful_table_gets_a_message(echo, text, message):
    finished = echo(FLOWERS, {"t.csv": text})
    assert finished.code == 1 and message in finished.json["error"] and message in finished.err


@pytest.mark.parametrize(
    ("text", "options", "remark"),
    [
        ("1.5,2,3\n4,5,6", "", ""),
        ("1,500;2;3\n4;5;6", "--decimal comma", ""),
        ("a,b,c\n1.5,2,3\n4,5,6", "", 'taken in the file\'s order: "a", "b", "c"'),
        (",a,b,c\n0,1.5,2,3\n1,4,5,6", "", "taken in the file's order"),
        ("0,1,2\n1.5,2,3\n4,5,6", "", "taken for a header"),
        ("x10;X2;x1\n3;2;1,5\n6;5;4", "", "in the order of their numbers"),
        ("label;C;b;a\nu;3;2;1,5\nv;6;5;4", "--columns a,b,c", ""),
    ],
)
def test_a_table_fills_a_matrix(echo, text, options, remark):
    finished = echo([("x", "f", ["n", 3])], {"t.csv": text}, options)
    assert finished.json == {"x=": [[1.5, 2, 3], [4, 5, 6]]}
    assert remark in finished.err and bool(remark) == bool(finished.err)


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "CAFE\u0301;gro\u0308ße\n2;1"},
        {"t.json": '[{"CAFE\u0301": 2, "gro\u0308ße": 1}]'},
        {"t.json": '{"CAFE\u0301": [2], "gro\u0308ße": [1]}'},
    ],
)
def test_decomposed_accents_match_composed_names(echo, files):
    assert echo([("größe", "f", ["n"]), ("café", "f", ["n"])], files).json == {"größe=": [1], "café=": [2]}


def test_no_input_gets_the_column_of_another(echo):
    pair = [("x1_2", "f", ["n"]), ("x12", "f", ["n"])]
    assert echo(pair, {"t.csv": "x12,x1_2\n1,2"}).json == {"x1_2=": [2], "x12=": [1]}
    assert 'has one column, "x12", for the inputs' in echo(pair, {"t.csv": "x12,y\n1,2"}).json["error"]
    assert 'has no column "%"' in echo([("%", "f", ["n"]), ("a", "f", ["n"])], {"t.csv": ",a\n0,2"}).json["error"]


def test_a_short_row_that_may_be_a_header_is_told(echo):
    finished = echo([("x", "f", ["n", 2])], {"t.csv": "0,1\n2,3"})
    assert finished.json == {"x=": [[0, 1], [2, 3]]} and "but it is taken for data" in finished.err


def test_a_name_that_promises_another_format_is_told(echo, tmp_path):
    assert "out.csv is written as an .npz file" in echo([("x", "f", ["n"])], {"x.json": "[1]"}, "-o out.csv").err
    assert np.load(tmp_path / "out.csv")["x="].tolist() == [1]


def test_a_gap_in_floats_is_nan_and_is_told(echo):
    finished = echo([("x", "f", ["n", 3])], {"t.csv": "1,,3\n4,5,6"})
    assert finished.json["x="][0] == [1, "NaN", 3] and "line 1, column 2" in finished.err


def test_a_matrix_of_open_width_takes_more_than_its_namesake(echo):
    assert echo([("x", "f", ["n", "m"])], {"t.csv": "x,y\n1,2"}).json == {"x=": [[1, 2]]}


def test_a_column_too_many_is_named(echo):
    assert 'Choose among "a", "b", "c" with' in echo([("x", "f", ["n", 2])], {"t.csv": "a,b,c\n1,2,3"}).err
    assert echo([("x", "f", ["n", 4])], {"t.csv": "a,b,c\n1,2,3"}).err.endswith('3 columns, but input "x" takes 4.')


def test_json_records_are_a_table(echo):
    records = [
        {"kind": "rosé", "Count": 3, "sepal_length": 5.5},
        {"sepal_length": 1200.25, "Count": -4, "kind": "a, b"},
    ]
    assert echo(FLOWERS, {"t.json": json.dumps(records).encode("utf-16")}).json == CLEAN


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("f", [0.1, "NaN", "-Infinity"]),
        ("u8", [2**64 - 1, 0]),
        ("?", [True, False]),
        (ml_dtypes.bfloat16, [1.5, -3.0]),
        ("c8", [[1.0, 2.0], [0.5, -1.0]]),
        (object, ["NaN", "\x1b[0m"]),
        ("i4", []),
    ],
)
def test_what_is_written_can_be_read_again(echo, tmp_path, dtype, values):
    inputs = [("x", dtype, ["n"])]
    assert echo(inputs, {"x.json": json.dumps(values)}).json == {"x=": values}
    for name in ("out.json", "out.npz"):
        assert echo(inputs, {}, f"x.json -o {name}").json["x="]["shape"] == [len(values)]
        assert echo(inputs, {}, f"x={name}" if name == "out.npz" else "x.json").json == {"x=": values}
    assert json.loads((tmp_path / "out.json").read_text()) == {"x=": values}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[1, 2], [3]]", "its lists differ in length"),
        ("[1, null]", "has null at [1], which is not a number"),
        ("[1.5]", "has 1.5, which is not a value of uint8"),
        ("[256]", "has 256, which is not a value of uint8"),
        ('{"x": [1], "x": [2]}', 'the key "x" twice'),
        ("[1,]", "is not JSON: "),
        ('{"y": [1]}', 'has no input "y"'),
    ],
)
def test_bad_json_gets_a_message(echo, text, message):
    assert message in echo([("x", "u1", ["n"])], {"x.json": text}).json["error"]


def test_onnx_tensors_go_by_name_or_else_in_order(echo):
    def stored(value, name):
        return numpy_helper.from_array(np.float32([value]), name).SerializeToString()

    inputs, wanted = [("a", "f", [1]), ("b", "f", [1])], {"a=": [1], "b=": [2]}
    assert echo(inputs, {"0.pb": stored(2, "b"), "1.pb": stored(1, "a")}).json == wanted
    assert echo(inputs, {"0.pb": stored(1, ""), "1.pb": stored(2, "other")}).json == wanted
    assert "0.pb is not an ONNX tensor" in echo(inputs, {"0.pb": b"\xff\xff"}).err


def test_numbered_arrays_go_in_order(echo, tmp_path):
    np.savez(tmp_path / "both.npz", np.float32([1]), np.float32([2]))
    assert echo([("b", "f", [1]), ("a", "f", [1])], {}, "both.npz").json == {"b=": [1], "a=": [2]}


def test_a_sequence_comes_from_onnx_or_json(echo):
    items = [np.float32([1]), np.float32([2, 3])]
    for files in ({"s.pb": numpy_helper.from_list(items).SerializeToString()}, {"s.json": "[[1], [2, 3]]"}):
        assert echo([declare_like("s", items, is_open=True)], files).json == {"s=": [[1], [2, 3]]}
    assert echo([declare_like("s", items, is_open=True)], {}, "s.json -o s.npz").code == 0
    assert echo([declare_like("s", items, is_open=True)], {}, "s.json --expected s.npz", "compare model.onnx").code == 0


PIXELS = np.random.default_rng(0).integers(256, size=(2, 5, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "expected"),
    [
        ("u1", ["n", "h", "w", 3], "", PIXELS[None]),
        ("i1", [2, 5, 3], "", PIXELS.astype(int) - 128),
        ("f", [1, 3, 2, 5], "--mean 0.5,0,1 --std 0.25", ((PIXELS / 255 - [0.5, 0, 1]) * 4).transpose(2, 0, 1)[None]),
        ("u1", ["n", 2, 5], "", np.rint(PIXELS @ [0.299, 0.587, 0.114])[None]),
    ],
)
def test_an_image_takes_the_layout_of_its_input(echo, tmp_path, dtype, shape, options, expected):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    np.testing.assert_allclose(echo([("x", dtype, shape)], {}, f"a.PNG {options}").json["x="], expected, atol=1e-6)


def test_an_image_is_turned_upright_scaled_from_16_bits_and_resized(echo, tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6  # To be turned clockwise.
    Image.fromarray(np.uint16([[0, 257 * 100, 65535]])).save(tmp_path / "a.png", exif=exif)
    finished = echo([("x", "u1", [1, 1, 3, 2])], {}, "a.png")
    assert finished.json["x="] == [[[[0, 0], [100, 100], [255, 255]]]] and "from 1x3 to 2x3" in finished.err
    assert "b.jpg is not a readable image" in echo([("x", "u1", [1, 1, 3, 2])], {"b.jpg": b"no"}).err
    assert "is an image, but input" in echo([("x", "f", ["n", 64])], {}, "a.png").err


def test_random_inputs_follow_the_shape_and_the_seed(echo):
    inputs = [("x", "f", ["n", 2]), ("y", "f", [3, 2])]
    first, again, other = (echo(inputs, {}, f"--random --shape x=3,2 --seed {seed}").json for seed in (0, 0, 1))
    assert first == again != other and np.shape(first["x="]) == (3, 2) and first["x="] != first["y="]
    assert "was not fed" in echo(inputs, {}, "--shape x=3,2").err


def test_bench_prints_json():
    report = opweave_in(DIGITS, "bench digits.onnx sample.npy --seconds 0 --json --provider reference").json
    assert report["runs"] == 5 and 0 < report["fastest_ms"] <= report["median_ms"] <= report["p90_ms"]


@pytest.mark.parametrize("command", ["run", "check", "bench", "profile", "compare", "ops"])
def test_each_command_has_help_and_refuses_a_wrong_flag(command):
    printed = opweave_in(DIGITS, f"{command} --help").out
    assert f"Example: opweave {command}" in printed and "json" in printed
    assert opweave_in(DIGITS, f"{command} --unheard").code == 2


def test_a_bar_is_drawn_on_a_terminal_and_leaves_the_results_clean():
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "opweave", "bench", "digits.onnx", "sample.npy", "--seconds", "0", "--json"]
    line += ["--provider", "reference"]
    settings = {"stdout": subprocess.PIPE, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(line, cwd=DIGITS, **settings) as process:
        os.close(theirs)
        drawn = b""
        with contextlib.suppress(OSError):  # Which is how Linux ends a terminal's output.
            while more := os.read(ours, 4096):
                drawn += more
        os.close(ours)
        assert json.load(process.stdout)["runs"] == 5 and b"Compiling" in drawn and b"Timing" in drawn


def npy_header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def spoilt_archive():
    np.savez_compressed(file := io.BytesIO(), x=np.ones((9, 2), "f"))
    return file.getvalue()[:55] + b"\xff" * 8 + file.getvalue()[63:]


UNLUCKY = {
    "vast.npy": (npy_header((2**55, 2)), "is damaged, or too large"),
    "endless.npy": (npy_header((2**70, 2)), "is not a whole .npy"),
    "unclosed.npy": (npy_header((1, 2)).replace(b")", b" "), "is not a whole .npy"),
    "spoilt.npz": (spoilt_archive(), "is not a whole .npy"),
    "deep.json": ("[" * 40 + "1" + "]" * 40, "nested more than 32 deep"),
    "great.json": (f"[[[1, {'9' * 400}], [0, 0]]]", "too large for any float"),
    "blank.json": ("[{}]", "has no rows"),
    "blank.csv": ('\u3000\n"\n"\n', "has no rows"),
}


@pytest.mark.parametrize("name", UNLUCKY)
def test_an_unlucky_file_is_named(echo, name):
    content, cause = UNLUCKY[name]
    finished = echo([("x", "complex64", ["n", 2])], {name: content})
    assert finished.code == 1
    assert name in finished.json["error"]
    assert cause in finished.json["error"]


def test_an_image_is_not_stretched_beyond_the_memory(echo):
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "png")
    error = echo([("x", "f", [1, 3, 2**20, 2**20])], {"a.png": file.getvalue()}).json["error"]
    assert error.startswith("OutOfMemoryError: to read a.png at 1048576x1048576")


def test_no_strings_are_saved_with_their_shape(echo, tmp_path):
    assert echo([("x", object, [0, 3])], {}, "--random -o out.npz").code == 0
    saved = np.load(tmp_path / "out.npz")["x="]
    assert (saved.shape, saved.dtype.kind) == ((0, 3), "U")
