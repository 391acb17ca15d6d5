"""Files written by NumPy, safetensors and json are read right, and those libraries read ours."""

import io
import json
import math
import pickle
import re
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
IDENTITY = "amax --dim none"
BAD_INPUT = 3


def sample(dtype, shape=(2, 3, 4)):
    random = np.random.default_rng(0)
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    values = np.asarray(random.normal(size=shape))
    return np.asarray(values > 0) if dtype.kind == "b" else values.astype(dtype)


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for key in expected:
        np.testing.assert_array_equal(actual[key], expected[key], strict=True)


def npy(array, **options):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, **options)
    return buffer.getvalue()


def npz(saver=np.savez, **arrays):
    buffer = io.BytesIO()
    saver(buffer, **arrays)
    return buffer.getvalue()


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def safetensors(data, **records):
    fields = ("dtype", "shape", "data_offsets")
    header = json.dumps({k: dict(zip(fields, v, strict=True)) for k, v in records.items()})
    return struct.pack("<Q", len(header)) + header.encode() + data


ARRAYS = {dtype: sample(dtype) for dtype in DTYPES} | {
    "scalar": sample("f8", ()),
    "odd": sample("u1", (3,)),
    "größe/層.0": sample("f4", (5,)),
}


@pytest.mark.parametrize("saver", [np.savez, np.savez_compressed, None])
def test_every_dtype_passes_between_the_dict_formats(cli, tmp_path, saver):
    (tmp_path / "in").write_bytes(
        npz(saver, **ARRAYS) if saver else save(ARRAYS, metadata={"format": "np"})
    )
    for extension in ["npz", "safetensors", "json"]:
        cli.text(f"{IDENTITY} in --output out.{extension}")
    listed = json.loads((tmp_path / "out.json").read_text())
    for read in [
        dict(np.load(tmp_path / "out.npz")),
        load_file(tmp_path / "out.safetensors"),
        {key: np.array(value, ARRAYS[key].dtype) for key, value in listed.items()},
    ]:
        assert_same(dict(sorted(read.items())), dict(sorted(ARRAYS.items())))


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions_orders_and_byte_orders(cli, tmp_path, byte_order, order, version):
    arrays = {dtype: sample(dtype, (3, 1, 4, 5)) for dtype in DTYPES}
    members = {
        f"{key}.npy": npy(
            array.astype(array.dtype.newbyteorder(byte_order), order=order), version=version
        )
        for key, array in arrays.items()
    }
    cli.text(f"{IDENTITY} --output out.npz", stdin=zipped(members))
    assert_same(np.load(tmp_path / "out.npz"), arrays)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (2, 3)])
def test_npy_round_trip(cli, tmp_path, shape):
    np.save(tmp_path / "in.npy", sample("f4", shape))
    cli.text("sum in.npy --dim none --output out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), sample("f4", shape), strict=True)


def test_bfloat16_is_kept_in_safetensors_and_widened_for_numpy(cli, tmp_path):
    arrays = {"w": sample("f4").astype(ml_dtypes.bfloat16)}
    save_file(arrays, tmp_path / "in.safetensors")
    cli.text(f"{IDENTITY} in.safetensors -o out.safetensors")
    cli.text(f"{IDENTITY} in.safetensors -o out.npz")
    assert_same(load_file(tmp_path / "out.safetensors"), arrays)
    assert_same(np.load(tmp_path / "out.npz"), {"w": arrays["w"].astype("f4")})


def test_misaligned_safetensors(cli):
    data = b"\x07" + struct.pack("<d", 2.5)
    file = safetensors(data, a=("U8", [1], [0, 1]), b=("F64", [1], [1, 9]))
    assert cli.json("sum", stdin=file) == {"a": 7, "b": 2.5}


def test_flat_formats_join_keys_with_dots(cli, tmp_path):
    cli.text("sum,amax -o out.npz", stdin=b'{"a": {"b": [1, 2]}}')
    assert dict(np.load(tmp_path / "out.npz")) == {"sum.a.b": 3, "amax.a.b": 2}
    cli.text("sum -o out.safetensors", stdin=b"[1, 2]")
    assert load_file(tmp_path / "out.safetensors") == {"sum": 3}


def test_an_empty_dict_can_be_written(cli, tmp_path):
    cli.text("sum -o out.npz", stdin=b"{}")
    cli.text("sum out.npz -o out.safetensors")
    assert dict(np.load(tmp_path / "out.npz")) == load_file(tmp_path / "out.safetensors") == {}


CLEAN = {"größe": [[1, 2.5], [math.nan, -math.inf]], "層": {"n": [1, 2]}}
TEXT = json.dumps(CLEAN, ensure_ascii=False, indent=2)


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(CLEAN).encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("NaN", "null").replace("2.5", "25E-1").encode(),
        ("// typed by hand\n" + TEXT.replace("-Infinity", "-Infinity,")).encode(),
    ],
    ids=["escapes", "bom", "utf-16", "crlf", "null", "comment-and-comma"],
)
def test_json_as_people_save_it(cli, saved):
    assert json.dumps(cli.json(IDENTITY, stdin=saved)) == json.dumps(
        {**CLEAN, "größe": [[1.0, 2.5], [math.nan, -math.inf]]}
    )


def test_json_dtypes_are_numpys(cli, tmp_path):
    lists = [[True, False], [True, 2], [2**63 - 1, -(2**63)], [2**63], [2**63, -1], [1, 0.5], 3]
    lists += [[2**60, 0.5]]
    lists += [[5e-324, 1.7976931348623157e308, 2.2250738585072011e-308], sample("f8").tolist()]
    values = {str(i): value for i, value in enumerate(lists)}
    cli.text(f"{IDENTITY} -o out.npz", stdin=json.dumps(values).encode())
    assert_same(np.load(tmp_path / "out.npz"), {k: np.array(v) for k, v in values.items()})


def test_what_cannot_be_read_can_be_left_out(cli):
    text = b'{"name": "run", "log": [{"a": [1]}, [[]]], "meta": {"by": "x"}, "x": [1, 2]}'
    assert cli.json("sum --select x", stdin=text) == {"x": 3}
    archive = npz(labels=np.array(["a"]), x=np.arange(3))
    assert cli.json("sum --exclude labels", stdin=archive) == {"x": 3}


def with_claimed_size(archive, size):
    """The archive, with `size` as the unpacked size of its directory's last member."""
    at = archive.rindex(b"PK\x01\x02") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


FLOATS = npy(np.zeros((10, 10)))
BAD_FILES = {
    "ragged.json": (b'{"a": {"b": [[1, 2], [3]]}}', 'key "a"."b": the list is ragged: item [1]'),
    "number.json": (b"[[1], 2]", "ragged: item [1] is a number"),
    "list.json": (b"[1, [2]]", "ragged: item [1] is a list"),
    "hollow.json": (b"[[], [1]]", "ragged: item [1] has length 1"),
    "text.json": (b'{"a": ["x"]}', 'key "a": holds the text "x"'),
    "gap.json": (
        b'{"t": [1700000000000000001, null]}',
        'key "t": the integer 1700000000000000001 would be rounded',
    ),
    "mixed.json": (b"[0.5, -9007199254740993]", "-9007199254740993 would be rounded"),
    "signs.json": (b"[-1, 18446744073709551615]", "18446744073709551615 would be rounded"),
    "wide.json": (b"[18446744073709551617]", "18446744073709551617 would be rounded"),
    **{
        f"{type(value).__name__}{protocol}.pkl": (pickle.dumps(value, protocol), "Python pickle")
        for value in [{"a": 1}, np.ones(2)]
        for protocol in [0, 1, 2, 5]
    },
    "fence.json": (b"```json\n[1]\n```", 'line 1, column 1: not valid JSON at "```json"'),
    "records.json": (b'[{"a": 1}, 2]', "item [1] is a number, where item [0] is an object"),
    "twice.json": (b'{"a": 1, "a": 2}', 'key "a": duplicate key'),
    "cut.json": (b'{\n"a": [1, 2', 'line 2, column 11: key "a": the JSON is truncated'),
    "latin1.json": ('{"größe": 1}'.encode("latin-1"), "is not UTF-8"),
    "nul.json": (b"[1, 2]\0\0[3]", "is not UTF-8"),
    "lists.json": (b"[" * 10**6, "over 32 dims"),
    "objects.json": (b'{"a":' * 10**5, "deeper than 32"),
    "empty.json": (b"", "is empty"),
    "pickle.npy": (npy(np.array([{}])), "pickled"),
    "record.npy": (npy(np.zeros(1, "i4,f4")), "structured"),
    "cut.npy": (FLOATS[:-1], "is truncated: float64 of shape [10, 10] takes 800 bytes"),
    "two.npy": (FLOATS + FLOATS, "has extra bytes"),
    "huge.npy": (
        FLOATS.replace(b"(10, 10), }" + b" " * 9, b"(10, 10" + b"0" * 9 + b"), }"),
        "trunc",
    ),
    "complex.npz": (npz(z=np.zeros(1, complex)), 'key "z": has a complex dtype'),
    "pickle.npz": (npz(o=np.array([{}])), 'key "o": holds pickled'),
    "cut.npz": (npz(a=np.zeros(9))[:-30], "is truncated"),
    "flipped.npz": (npz(a=np.ones(1)).replace(b"\xf0\x3f", b"\xf1\x3f"), "CRC"),
    "huge.npz": (
        with_claimed_size(zipped({"a.npy": FLOATS}, zipfile.ZIP_DEFLATED), 2**32 - 2),
        "cannot unpack",
    ),
    "model.pt": (zipped({"model/data.pkl": b"."}), "torch.save"),
    "cut.safetensors": (save({"w": np.zeros(4)})[:-1], 'key "w": is truncated'),
    "header.safetensors": (struct.pack("<Q", 2**62) + b"{}", "claims a header"),
    "deep.safetensors": (struct.pack("<Q", 10**6) + b"[" * 10**6, "malformed"),
    "huge.safetensors": (safetensors(b"", w=("F32", [2**40, 2**40], [0, 0])), "overflows"),
    "minus.safetensors": (safetensors(b"1", w=("U8", [1, -1], [0, 1])), "shape is not a list"),
    "short.safetensors": (safetensors(b"1234", w=("F32", [2], [0, 4])), "takes 8 bytes"),
    "complex.safetensors": (safetensors(bytes(8), z=("C64", [1], [0, 8])), "complex"),
    "overlap.safetensors": (
        safetensors(b"1", a=("U8", [1], [0, 1]), b=("U8", [1], [0, 1])),
        "does not begin where",
    ),
    "lfs.safetensors": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
}


LITTLE_MEMORY = f"--data={512 << 20}"


def test_an_archive_is_not_unpacked_to_be_validated_nor_held_to_be_reduced(cli, tmp_path):
    size = 2**31
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (size,)}
    )
    # Only the start is there, so unpacking all of it would fail.
    start = header.getvalue() + np.random.default_rng(0).bytes(size // 1000)
    archive = with_claimed_size(
        zipped({"a.npy": start}, zipfile.ZIP_DEFLATED), header.tell() + size
    )
    (tmp_path / "large.npz").write_bytes(archive)
    assert "is damaged" in cli.error(BAD_INPUT, "sum large.npz", limit=LITTLE_MEMORY)
    plan = cli.json("sum large.npz --validate-only", limit=LITTLE_MEMORY)
    assert plan["results"]["a"]["shape"] == []


def test_validate_only_unpacks_the_index(cli):
    archive = npz(x=np.ones(3), group=np.array([0, 4, 1]))
    plan = cli.json("segment_reduce --index group --validate-only", stdin=archive)
    assert plan["results"]["x"]["shape"] == [5]


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_in_little_memory(cli, tmp_path, name):
    content, cause = BAD_FILES[name]
    (tmp_path / name).write_bytes(content)
    message = cli.error(BAD_INPUT, f"sum {name}", limit=LITTLE_MEMORY)
    assert message.startswith(f"tdreduce: {name}: ")
    assert cause in message


@pytest.mark.parametrize("half", [chr(0xD800), chr(0xDC00)], ids=["high", "low"])
def test_a_key_with_half_a_surrogate_pair_is_refused(cli, half):
    nested = json.dumps({"a": {half: [1]}}).encode()
    for content in [nested, safetensors(b"1", **{half: ("U8", [1], [0, 1])})]:
        # RapidJSON's version decides which halves it refuses itself, and which it leaves to us.
        assert re.search("surrogate|not valid UTF-8", cli.error(BAD_INPUT, "sum", stdin=content))
