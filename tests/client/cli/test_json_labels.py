"""Keys of JSON that may be row labels: when they stay keys, and how labelled rows are matched."""

import json

import numpy as np
import pytest

BAD_INPUT = 3
LAYERS = {"0": [1, 2], "1": [3, 4]}
EPOCHS = {"0": {"loss": 1, "acc": 0.5}, "1": {"loss": 3, "acc": 0.75}}
SERIES = {"0": 1, "1": 2, "2": 4}
FRAME = {"a": SERIES, "b": {"0": 10, "1": 20, "2": 40}}


@pytest.fixture
def save(tmp_path):
    def save(**files):
        for name, value in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(value))

    return save


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a, b: {"0": a, "1": b},
        lambda a, b: {"2024-01-01": a, "2024-01-02": b},
        lambda a, b: {"h": {"0": a, "1": b}, "g": {"5": a}},
        lambda a, b: {"0": {"w": a}, "1": {"w": b}},
        lambda a, b: {"p": {"x": a, "y": b}, "q": {"x": b, "y": a}},
    ],
)
def test_an_operand_with_the_keys_of_the_input_is_read_by_key(cli, save, arrange):
    save(x=arrange([1, 2], [3, 4]), w=arrange(1, 3), m=arrange(False, True))
    assert cli.json("sum x.json --weights-file w.json") == arrange(3, 21)
    assert cli.json("sum x.json --mask-file m.json") == arrange(0, 7)


def test_an_operand_follows_the_keys_of_any_input(cli, save, tmp_path):
    save(x=LAYERS, w={"1": 3, "0": 1})
    np.savez(tmp_path / "x.npz", **LAYERS)
    assert cli.json("sum x.npz --weights-file w.json") == {"0": 3, "1": 21}
    assert cli.json("sum x.json --weights-file w.json --select 1") == {"1": 21}
    save(w={"0": 1, "1": 3})
    assert cli.json("sum x.json --weights-file w.json --orient columns") == {"0": 7, "1": 15}


def test_groups_are_made_of_the_keys_in_the_file(cli, save):
    save(x=EPOCHS, nested={"run": EPOCHS}, frame=FRAME)
    assert cli.json("sum x.json --group-depth 1") == {"0": 1.5, "1": 3.75}
    assert cli.json("sum nested.json --group-depth 2") == {"run": {"0": 1.5, "1": 3.75}}
    assert cli.json("sum x.json --group-depth 1 --orient index") == {"loss": 4, "acc": 1.25}
    assert cli.json("sum frame.json --group-depth 1") == {"a": 7, "b": 70}
    assert cli.json("argmax x.json --across-leaves") == 2


def test_groups_do_not_change_with_the_size_of_the_file(cli, save):
    save(x={row: {"loss": 1, "acc": 2} for row in range(100_000)})
    assert "--orient index" in cli.error(BAD_INPUT, "sum x.json --group-depth 1")


def test_a_label_that_the_command_names_is_a_key(cli, save):
    save(x=EPOCHS, series=SERIES, layers={"h": LAYERS})
    assert cli.json("mean x.json --select 0") == {"0": EPOCHS["0"]}
    assert cli.json("mean x.json --select loss") == {"loss": 2}
    assert cli.json("mean x.json --select *.loss --across-leaves") == 2
    assert cli.json("mean x.json --select loss --across-leaves") == 2
    assert cli.json("sum series.json --exclude 1 --across-leaves") == 5
    assert cli.json("sum layers.json --select h.1") == {"h": {"1": 7}}
    assert 'no key matches --select "2"' in cli.error(BAD_INPUT, "mean x.json --select 2")


def test_columns_are_combined_with_weights_for_their_rows(cli, save):
    save(x=FRAME, w={"2": 0, "1": 1, "0": 2}, plain=[2, 1, 0])
    assert cli.json("sum x.json --across-leaves --weights-file w.json") == 44
    assert cli.json("sum x.json --across-leaves --weights-file plain.json") == 44
    assert cli.json("sum x.json --across-leaves --weights a") == 210
    assert cli.json("sum x.json x.json --across-leaves", says="joined") == 154


def test_combining_elementwise_needs_orient(cli, save):
    save(x=FRAME)
    command = "sum x.json --across-leaves --dim none"
    assert "--orient columns" in cli.error(BAD_INPUT, command)
    assert cli.json(f"{command} --orient columns") == [11, 22, 44]
    assert cli.json(f"{command} --orient keys") == 77


@pytest.mark.parametrize("labels", ["012", "735"])
def test_a_file_of_list_columns_needs_orient(cli, save, labels):
    save(x={"v": dict(zip(labels, [[1, 2], [3, 4], [5, 6]], strict=True))})
    assert '--orient columns if "v" is a column' in cli.error(BAD_INPUT, "mean x.json")
    assert cli.json("mean x.json --orient columns") == {"v": 3.5}
    by_row = dict(zip(labels, [1.5, 3.5, 5.5], strict=True))
    assert cli.json("mean x.json --orient keys") == {"v": by_row}
    assert cli.json("mean x.json --group-depth 2") == {"v": by_row}


def test_a_list_column_with_a_missing_cell_is_not_echoed(cli, save):
    save(x={"v": {"0": [1, 2], "1": None}})
    assert "--orient columns" in cli.error(BAD_INPUT, "mean x.json")


def test_numbered_layers_that_are_no_table_stay_keys(cli, save):
    save(deep={"model": {"h": LAYERS}}, beside={"h": LAYERS, "bias": [5]})
    assert cli.json("sum deep.json") == {"model": {"h": {"0": 3, "1": 7}}}
    assert cli.json("sum beside.json") == {"h": {"0": 3, "1": 7}, "bias": 5}


@pytest.mark.parametrize(("a", "v", "x", "y"), ["avxy", "0101"])
def test_a_list_column_does_not_hide_a_table(cli, save, a, v, x, y):
    save(x={a: {x: 1, y: 3}, v: {x: [1, 2], y: [3, 4]}})
    assert f'--orient columns if "{a}" is a column' in cli.error(BAD_INPUT, "mean x.json")
    assert cli.json("mean x.json --orient columns") == {a: 2, v: 2.5}
    assert cli.json("mean x.json --orient keys") == {a: {x: 1, y: 3}, v: {x: 1.5, y: 3.5}}


def test_operands_are_aligned_by_label(cli, save):
    save(x=SERIES, frame=FRAME, w={"2": 0, "0": 1, "1": 0}, i={"1": 0, "2": 1, "0": 1})
    assert cli.json("sum x.json --weights-file w.json") == 1
    assert cli.json("sum x.json --mask-file w.json") == 1
    assert cli.json("segment_reduce x.json --index-file i.json") == [2, 5]
    assert cli.json("sum frame.json --weights-file w.json") == {"a": 1, "b": 10}
    save(w={"b": {"2": 1, "0": 0, "1": 0}, "a": {"1": 1, "2": 0, "0": 0}})
    assert cli.json("sum frame.json --weights-file w.json") == {"a": 2, "b": 40}
    assert cli.json("sum frame.json --weights a --weights-file w.json") == {"a": 2, "b": 20}
    save(nested={"data": FRAME, "w": {"2": 0, "0": 1, "1": 0}})
    assert cli.json("sum nested.json --weights w") == {"data": {"a": 1, "b": 10}}


def test_shuffled_rows_of_lists_are_aligned(cli, save):
    rng = np.random.default_rng(0)
    x, w = rng.integers(100, size=(2, 13, 3))
    for name, rows in [("x", x), ("w", w)]:
        save(**{name: {"v": {f"r{i}": rows[i].tolist() for i in rng.permutation(13)}}})
    got = cli.json("sum x.json --weights-file w.json --orient columns --dim 0")
    assert got == {"v": (x * w).sum(0).tolist()}


def test_the_index_of_a_scatter_is_aligned_with_its_src(cli, save):
    save(x=SERIES, s={"8": 10, "7": 20, "9": 40}, i={"7": 0, "9": 1, "8": 2})
    assert cli.json("scatter_reduce x.json --src-file s.json --index-file i.json") == [21, 42, 14]


def test_joined_files_are_aligned(cli, save):
    save(x=SERIES, y={"2": 40, "0": 10, "1": 20}, more={"4": 16, "3": 8})
    assert cli.json("sum --stack x.json y.json --dim 0", says="stacked") == [11, 22, 44]
    assert 'lacks the row "0"' in cli.error(BAD_INPUT, "sum --stack x.json more.json")
    save(w={"0": 0, "1": 0, "2": 0, "3": 1, "4": 0})
    assert cli.json("sum x.json more.json --weights-file w.json", says="joined") == 8
    save(w={row: int(row == 3) for row in range(6)})
    assert cli.json("sum x.json x.json --weights-file w.json", says="joined") == 1


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        (SERIES, {"1": 1, "2": 0, "3": 0}, 'w.json: --weights: lacks the row "0"'),
        (SERIES, {"0": 2}, 'lacks the row "1"'),
        (SERIES, SERIES | {"3": 1}, 'has the extra row "3"'),
        ([1, 2, 4], {"2": 0, "1": 0, "0": 1}, "numbered out of order"),
        ({"p": FRAME, "q": {"2": 1, "1": 2, "0": 3}}, SERIES, "row labels differ"),
    ],
)
def test_rows_that_cannot_be_aligned_are_refused(cli, save, x, w, message):
    save(x=x, w=w)
    assert message in cli.error(BAD_INPUT, "sum x.json --weights-file w.json")


def test_rows_without_labels_are_matched_by_position(cli, save):
    save(plain=[1, 2, 4], series=SERIES, shuffled={"2": 5, "0": 0, "1": 0})
    assert cli.json("sum plain.json --weights-file series.json") == 21
    assert cli.json("sum shuffled.json --weights-file plain.json") == 5
