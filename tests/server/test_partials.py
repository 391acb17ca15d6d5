"""Partial results and MergePartials, with files saved in version 1 of the format."""

import copy
from pathlib import Path

import grpc
import numpy as np
import pytest
from stubs import END, Stub, array, chunk, header, message, op, refused, results, tensor, value

SAVED = Path(__file__).parent / "data"
X = np.random.default_rng(0).integers(0, 9, (6, 3, 8)).astype(np.float64)


def tensors(state):
    return {named.name: array(named.tensor).tolist() for named in state.tensors}


def test_a_partial_says_what_it_holds(stub):
    data = {"batch_size": [2], "next": {"batch_size": [2], "obs": np.float32([[1, 5], [3, 5]])}}
    reply = stub.reduce(data, op("var", [0]), op("argmin", [0], name="low"), return_partial=True)
    assert not reply.results
    partial = reply.partial
    assert partial.version == 1
    assert [reduction.name for reduction in partial.reductions] == ["var", "low"]
    described = partial.input.dict.entries[0].value.dict.entries[0].value.tensor
    assert (described.shape, described.data) == ([2, 2], b"")
    var, low = partial.states
    assert (var.reduction, var.leaf.keys) == ("var", ["next", "obs"])
    zeros = {name: [0, 0] for name in ["mean_error", "squares_error", "exponent"]}
    assert tensors(var) == {"count": [2, 2], "mean": [2, 5], "squares": [2, 0], **zeros}
    assert tensors(low) == {"value": [1, 5], "position": [0, 0]}


def test_a_grid_of_blocks_gives_positions_in_the_whole(stub):
    asked = op("argmax", [0, 2]), op("var", [0, 2], keepdim=True)
    columns = [
        stub.merge(
            *(stub.partial(b, *asked) for b in np.split(part, [1, 1, 4])), return_partial=True
        )
        for part in np.split(X, [3, 4], axis=2)
    ]
    got = results(stub.merge(*(reply.partial for reply in columns), dim=2))
    np.testing.assert_array_equal(got["argmax"], X.transpose(1, 0, 2).reshape(3, -1).argmax(1))
    np.testing.assert_allclose(got["var"], X.var((0, 2), ddof=1, keepdims=True), rtol=1e-15)


def test_every_way_to_a_partial_merges_with_the_others(stub):
    asked = op("sum", [0]), op("amin", [0], fill_value=float("nan"))
    respelled = [{**each, "axes": {"dims": {"values": [-3]}}} for each in asked]
    streamed = stub.stream(header(*asked, return_partial=True), chunk(X[:1]), chunk(X[1:3]), END)
    listed = stub.partial(X[3:], *respelled, options={"encoding": "ENCODING_LISTS"})
    assert listed.states[0].tensors[0].tensor.float_values
    merged = stub.merge(streamed.partial, listed, options={"encoding": "ENCODING_BYTES"})
    assert merged.results == stub.reduce(X, *asked).results


def test_sequences_of_unequal_length_merge_unless_positions_are_wanted(stub):
    short, long = X[:2, :1], X[2:]
    mean = op("mean", [0, 1])
    got = results(stub.merge(stub.partial(short, mean), stub.partial(long, mean)))["mean"]
    np.testing.assert_allclose(got, np.vstack([*short, *long]).mean(0), rtol=1e-15)
    with refused("the shape [4, 3, 8] does not continue [2, 1, 8] along dim 0"):
        stub.merge(stub.partial(short, op("argmax")), stub.partial(long, op("argmax")))


def test_an_empty_partial_is_fine_until_its_result_is_wanted(stub):
    empty = stub.partial(X[:0], op("amax"))
    assert results(stub.merge(empty, stub.partial(X, op("amax")), empty))["amax"] == 8
    with refused("amax has no value over a dim of size 0"):
        stub.merge(empty, empty)


def test_more_partials_than_a_request_has_reductions(stub):
    one = stub.partial([2.0], op("sum"), op("count"))
    assert results(stub.merge(*[one] * 2000)) == {"sum": 4000, "count": 2000}


def test_shapes_alone_can_be_checked(stub):
    dry = {"options": {"validate_only": True}}
    huge = {"tensor": {"dtype": "DTYPE_INT8", "shape": [4, 1 << 40]}}
    partial = stub.call(
        "Reduce", input=huge, reductions=[op("var", [0])], return_partial=True, **dry
    )
    assert stub.merge(partial.partial, **dry).results[0].value.tensor.shape == [1 << 40]
    with refused("needs 8796093022208 bytes, but data has 0"):
        stub.merge(partial.partial)


def by_segment(stub, rows, index, **fields):
    data = {"batch_size": [len(rows)], "x": rows, "tag": np.zeros((len(rows), 2))}
    asked = [op(kind, select=[{"keys": ["x"]}]) for kind in ("mean", "argmax")]
    return stub.call(
        "SegmentReduce", input=value(data), reductions=asked, index=tensor(index), **fields
    )


def test_segments_merge_with_the_most_of_any(stub):
    index = np.array([1, 0, 1, 4, 0, 0])
    pieces = [by_segment(stub, X[s], index[s], return_partial=True) for s in np.s_[:3, 3:4, 4:]]
    partials = [reply.partial for reply in pieces]
    assert [partial.segments.num_segments for partial in partials] == [2, 5, 1]
    assert stub.merge(*partials).results == by_segment(stub, X, index).results
    with refused("joined along their axis"):
        stub.merge(*partials, dim=1)
    with refused("but the index has 2 elements"):
        by_segment(stub, X, index[:2], return_partial=True)
    partials[1].ClearField("segments")
    partials[1].ClearField("checksum")
    with refused("partials of segments cannot be merged with others"):
        stub.merge(*partials)


@pytest.mark.parametrize(
    ("text", "data", "reductions", "fields"),
    [
        ('its "std" differs from "var" in op', X, [op("std", [0])], {}),
        ("in axes", X, [op("var", [0, 1])], {}),
        ("in correction", X, [op("var", [0], correction=0)], {}),
        ("in skip_nan", X, [op("var", [0], skip_nan=True)], {}),
        ("it has 2, not 1", X, [op("var", [0]), op("sum")], {}),
        ("partials[1]: it has weights", X, [op("var", [0])], {"weights": value(1.0)}),
        ("the dtype is float32, but was float64", np.float32(X), [op("var", [0])], {}),
        ("does not continue", X[:, :2], [op("var", [0])], {}),
    ],
)
def test_partials_that_do_not_belong_together(stub, text, data, reductions, fields):
    other = stub.partial(data, *reductions, **fields)
    with refused(text):
        stub.merge(stub.partial(X, op("var", [0])), other)


def test_what_has_no_partial_or_cannot_be_merged(stub):
    with refused("quantile needs all its data at once"):
        stub.partial(X, op("quantile", q=0.5))
    with refused('key "typo" is not in the input'):
        stub.partial({"a": X}, op("sum", exclude=[{"keys": ["typo"]}]))
    with refused("no partials"):
        stub.merge()
    rows = stub.partial(X, op("sum", [1]))
    with refused('reduction "sum" keeps dim 0'):
        stub.merge(rows, rows)
    with refused("has no dim 3"):
        stub.merge(rows, rows, dim=3)
    with refused("dim is -1"):
        stub.merge(rows, dim=-1)


def test_a_partial_past_the_message_limit_is_refused(start_server, connect):
    stub = Stub(connect(start_server("--max_message_mb=1").address))
    with refused("Cut the input along a dim that is kept", grpc.StatusCode.RESOURCE_EXHAUSTED):
        stub.partial(np.ones((1, 50_000), np.int8), op("var", [0]))


def replace(partial, state, name, elements):
    (named,) = (named for named in partial.states[state].tensors if named.name == name)
    named.tensor.CopyFrom(message("Tensor")(**tensor(elements)))


@pytest.mark.parametrize(
    ("text", "damage"),
    [
        ("unknown version 2; expected 1", lambda p: setattr(p, "version", 2)),
        ("unknown version 0", lambda p: p.Clear()),
        ("no reductions", lambda p: p.ClearField("reductions")),
        ("input: has no value", lambda p: p.ClearField("input")),
        ("its state is missing", lambda p: p.states.pop()),
        ("its state is missing", lambda p: p.states[0].leaf.keys.append("a")),
        ("the kind is not set", lambda p: p.states[0].ClearField("kind")),
        ("it has 4 states; expected 3", lambda p: p.states.append(p.states[0])),
        ('"exponent" is missing', lambda p: p.states[0].tensors.pop()),
        ('"weight_exponent" is missing', lambda p: setattr(p, "weighted", True)),
        ("there are 7 tensors", lambda p: p.states[0].tensors.append(p.states[0].tensors[0])),
        ("expected float64 of shape []", lambda p: replace(p, 0, "mean", [1.0, 2.0])),
        ("is int64 of shape", lambda p: replace(p, 0, "mean", 1)),
        ("damaged", lambda p: replace(p, 0, "count", -1.0)),
        ("damaged", lambda p: replace(p, 0, "exponent", 1 << 40)),
        ("damaged", lambda p: replace(p, 0, "squares", -1.0)),
        ("damaged", lambda p: replace(p, 1, "position", X.size)),
        ("damaged", lambda p: replace(p, 2, "sum", 1e300)),
    ],
)
def test_a_damaged_partial_is_refused(stub, text, damage):
    others = (op(kind, ignore_weights=True) for kind in ("argmax", "count_nonzero"))
    partial = stub.partial(X, op("var"), *others)
    partial.ClearField("checksum")
    damage(partial)
    with refused(text):
        stub.merge(partial)


# The saved files are partials of the first three rows of these, as version 1 wrote them. They must
# never be written again.
REAL = np.array([[1.5, -2], [0, 4], [-3, 0.25], [8, -1], [2, 6]]) + np.array([0, 1e9])
WHOLE = np.array([[3, -7], [2**62 + 1, 5], [-2, 1], [4, -9], [1, 2]])
WEIGHTS = np.array([[1.0], [3], [2], [16], [8]]) * 2.0**40
INDEX = np.array([1, 0, 1, 2, 0])
EXPECTED = {
    "sum": lambda x: x.sum(0),
    "prod": lambda x: x.prod(0),
    "amin": lambda x: x.min(0),
    "argmax": lambda x: x.argmax(0),
    "var": lambda x: np.longdouble(x - x[0]).var(0, ddof=1),
    "logsumexp": lambda x: np.logaddexp.reduce(np.float64(x)),
    "norm": lambda x: np.linalg.norm(x, 3, 0),
    "count_nonzero": lambda x: np.count_nonzero(x, 0),
}


def partials_of(stub, rows):
    plain = [op(kind, [0], **({"p": 3} if kind == "norm" else {})) for kind in EXPECTED]
    plain.append(op("sum", [0], name="pooled", across_leaves=True))
    data = {"real": REAL[rows], "nested": {"whole": WHOLE[rows]}}
    segments = stub.call(
        "SegmentReduce",
        input=value(REAL[rows]),
        reductions=[op("sum"), op("mean")],
        weights=value(WEIGHTS[rows]),
        index=tensor(INDEX[rows]),
        return_partial=True,
    )
    return {"plain": stub.partial(data, *plain), "weighted_segments": segments.partial}


def saved(name):
    return message("Partial").FromString((SAVED / f"{name}_v1.binpb").read_bytes())


def test_a_partial_saved_in_version_1_carries_on(stub):
    today = partials_of(stub, np.s_[3:])
    kinds = message("PartialState").DESCRIPTOR.fields_by_name["kind"].enum_type.values_by_number
    assert {state.kind for state in saved("plain").states} == set(range(1, 10)) <= set(kinds)

    got = results(stub.merge(saved("plain"), today["plain"]))
    for name, reference in EXPECTED.items():
        for actual, x in [(got[name]["real"], REAL), (got[name]["nested"]["whole"], WHOLE)]:
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, reference(x), rtol=1e-14, err_msg=name)
            else:
                np.testing.assert_array_equal(actual, reference(x), err_msg=name)
    np.testing.assert_allclose(got["pooled"], (REAL + WHOLE).sum(0), rtol=1e-15)

    got = results(stub.merge(saved("weighted_segments"), today["weighted_segments"]))
    members = np.eye(3)[INDEX].T
    np.testing.assert_array_equal(got["sum"], members @ (REAL * WEIGHTS))
    np.testing.assert_array_equal(got["mean"], got["sum"] / (members @ WEIGHTS))


@pytest.mark.parametrize("name", ["plain", "weighted_segments"])
def test_no_value_in_a_state_brings_the_server_down(stub, name):
    random = np.random.default_rng(0)
    extremes = np.array([np.nan, np.inf, -np.inf, 1e308, 5e-324, -1, 0]).tobytes()
    words = [extremes[i : i + 8] for i in range(0, len(extremes), 8)] + [b"\xff" * 8]
    sound = saved(name)
    codes = set()
    for _ in range(100):
        partial = copy.deepcopy(sound)
        state = partial.states[random.integers(len(partial.states))]
        target = state.tensors[random.integers(len(state.tensors))].tensor
        target.data = (words[random.integers(len(words))] + target.data[8:])[: len(target.data)]
        try:
            stub.merge(partial, sound, partial)
            codes.add(grpc.StatusCode.OK)
        except grpc.RpcError as error:
            codes.add(error.code())
    assert codes == {grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT}


def test_products_carry_their_exponent_from_partial_to_partial(stub):
    pieces = [stub.partial(np.full(3, factor), op("prod")) for factor in (2.0**900, 2.0**-899)]
    assert results(stub.merge(*pieces)) == {"prod": 8}
    assert results(stub.merge(stub.merge(*pieces[:1] * 2, return_partial=True).partial)) == {
        "prod": np.inf
    }
    pieces[0].ClearField("checksum")
    replace(pieces[0], 0, "exponent", 1 << 62)
    with refused("damaged"):
        stub.merge(*pieces)


def test_a_product_saved_without_an_exponent_keeps_its_meaning(stub):
    """Such a state could overflow, and then only its flags tell that the factors were finite."""
    old = stub.partial([2.0], op("prod"))
    old.ClearField("checksum")
    assert old.states[0].tensors.pop().name == "exponent"
    replace(old, 0, "product", 2.0**1000)
    tiny, zero = stub.partial([2.0**-1000], op("prod")), stub.partial([0.0], op("prod"))
    assert results(stub.merge(old, old, tiny, tiny)) == {"prod": 1}
    replace(old, 0, "product", np.inf)
    assert results(stub.merge(old, zero)) == {"prod": 0}
