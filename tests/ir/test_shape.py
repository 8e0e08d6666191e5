import pickle

import numpy as np
import pytest

import xlacore as xc
from xlacore._jaxlib._loader import hlo


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("f32[2,3]", "f32[2,3]{1,0}"),
        (" f32[ 2, 3 ]{0, 1} ", "f32[2,3]{0,1}"),
        ("pred[]", "pred[]"),
        ("(f32[], (s4[0], token[]), ())", "(f32[], (s4[0]{0}, token[]), ())"),
        ("(/*index=0*/bf16[1])", "(bf16[1]{0})"),
        ("f8e4m3fn[?,<=4,2]", "f8e4m3fn[?,<=4,2]{2,1,0}"),
    ],
)
def test_text_reads_and_prints(text, canonical):
    shape = xc.Shape(text)
    assert repr(shape) == canonical
    assert shape == xc.Shape(canonical) == pickle.loads(pickle.dumps(shape))
    assert hash(shape) == hash(xc.Shape(canonical))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a shape"),
        ("float[2]", "none of the element types"),
        ("f32[2,]", "not a size"),
        ("f32[-1]", "not a size"),
        ("f32[2,3]{0,0}", "each axis once"),
        ("f32[2] f32[2]", "end of the text"),
        ("(f32[2]", "expected ',' or"),
        ("f32[99999999999999999999]", "not a size"),
        ("(" * 10_000, "nest 64 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_names_the_cause(text, cause):
    with pytest.raises(xc.ShapeError, match=cause):
        xc.Shape(text)


def test_an_array_shape_describes_itself():
    shape = xc.Shape.array_shape(xc.PrimitiveType.S16, (2, 3), (0, 1))
    assert (shape.dimensions(), shape.rank(), shape.minor_to_major()) == ((2, 3), 2, (0, 1))
    assert shape.element_type() == shape.numpy_dtype() == np.int16
    assert shape.xla_element_type() is xc.PrimitiveType.S16
    assert (shape.is_array(), shape.is_tuple(), shape.is_static()) == (True, False, True)
    assert shape != xc.Shape.array_shape(np.dtype("int16"), (2, 3))
    assert shape.with_major_to_minor_layout_if_absent() == shape
    assert xc.Shape("f32[?,2]").dimensions() == (-1, 2)


def test_a_tuple_shape_describes_itself():
    shape = xc.shape_from_pyval((np.float32(1), (np.zeros((2, 1), bool), np.int8(3)), ()))
    assert shape == xc.Shape("(f32[], (pred[2,1], s8[]), ())")
    assert (shape.leaf_count(), shape.numpy_dtype()) == (3, np.dtype(object))
    assert shape.tuple_shapes()[2] == xc.Shape.tuple_shape([])
    with pytest.raises(xc.ShapeError, match="is a tuple"):
        shape.dimensions()


def test_program_shape():
    shape = xc.ProgramShape([xc.Shape("f32[2]")], xc.Shape.token_shape())
    assert repr(shape) == "(f32[2]{0}) -> token[]"
    assert shape.result_shape().is_token()
    assert shape.parameter_shapes() == [xc.Shape("f32[2]")]


@pytest.mark.parametrize(
    "text",
    ["f32[2,300]{0,1}", "(s8[1], (token[], c64[3]))", "f32[<=4,2]", "f32[?]"]
    + [f"{row.name}[2]" for row in xc.ir.ELEMENT_TYPES if row.bits != 6],
)
def test_the_proto_starts_as_xlas_own_does(text):
    theirs, ours = hlo.Shape(text).to_serialized_proto(), xc.Shape(text).to_serialized_proto()
    assert _fields(ours) == _fields(theirs)


def _fields(message, is_layout=False):
    """Decode a ShapeProto, leaving out what a layout holds besides its axes."""
    fields, stream = [], iter(message)

    def varint():
        byte = next(stream)
        return byte if byte < 128 else byte - 128 + (varint() << 7)

    for tag in stream:
        tag = tag if tag < 128 else tag - 128 + (varint() << 7)
        value = bytes(next(stream) for _ in range(varint())) if tag & 7 == 2 else varint()
        if not is_layout and tag >> 3 in (4, 5):
            value = _fields(value, is_layout=tag >> 3 == 5)
        if not is_layout or tag >> 3 == 1:
            fields.append((tag >> 3, value))
    return fields


def test_dtype_tables():
    assert xc.dtype_to_etype(xc.bfloat16) is xc.PrimitiveType.BF16
    assert xc.DTYPE_TO_XLA_ELEMENT_TYPE["float64"] is xc.PrimitiveType.F64
    assert xc.XLA_ELEMENT_TYPE_TO_DTYPE[xc.PrimitiveType.U8] == np.uint8
    assert xc.OpSharding().type.OTHER is xc.OpSharding.Type.OTHER
    for bad in (str, None, "f33", xc.PrimitiveType.TUPLE):
        with pytest.raises(xc.XlaTypeError, match="not an element type"):
            xc.dtype_to_etype(bad)
