"""The forms in which programs write tables as JSON."""

import json

import numpy as np
import pytest

USAGE, BAD_INPUT = 2, 3
MEANS = {"a": 2, "b": 20}
# What pandas' to_json writes for the columns a = [1.0, 2.0, 3.0] and b = [10, 20, 30].
COLUMNS = '{"a":{"0":1.0,"1":2.0,"2":3.0},"b":{"0":10,"1":20,"2":30}}'
INDEX = '{"0":{"a":1.0,"b":10},"1":{"a":2.0,"b":20},"2":{"a":3.0,"b":30}}'
RECORDS = '[{"a":1.0,"b":10},{"a":2.0,"b":20},{"a":3.0,"b":30}]'

SPLIT = '{"columns":["a","b"],"index":[0,1,2],"data":[[1.0,10],[2.0,20],[3.0,30]]}'
TABLE = (
    '{"schema":{"fields":[{"name":"index"},{"name":"a"},{"name":"b"}],"primaryKey":["index"]},'
    '"data":[{"index":0,"a":1.0,"b":10},{"index":1,"a":2.0,"b":20},{"index":2,"a":3.0,"b":30}]}'
)
LINES = '{"a":1.0,"b":10}\n{"a":2.0,"b":20}\n{"a":3.0,"b":30}\n'


def relabelled(text, *labels):
    for row, label in enumerate(labels):
        text = text.replace(f'"{row}":', f'"{label}":')
    return text


READ = {
    "columns": (COLUMNS, MEANS),
    "index": (INDEX, MEANS),
    "records": (RECORDS, MEANS),
    "split": (SPLIT, MEANS),
    "split without an index": (SPLIT.replace('"index":[0,1,2],', ""), MEANS),
    "split series": ('{"name":null,"index":[5,6],"data":[1,3]}', 2),
    "not split": ('{"index":[5,7],"data":[1,3]}', {"index": 6, "data": 2}),
    "table": (TABLE, MEANS),
    "lines": (LINES, MEANS),
    "lines from Windows": ("\ufeff" + LINES.replace("\n", " \r\n\r\n").rstrip(), MEANS),
    "lines as from jq": (LINES.replace(",", ",\n  "), MEANS),
    "filtered": (relabelled(COLUMNS, 7, -3, 40), MEANS),
    "float labels": (relabelled(COLUMNS, 0.5, 1.5, 2.5), MEANS),
    "dates": (relabelled(COLUMNS, *(f"2024-01-0{d}T00:00:00.000" for d in "123")), MEANS),
    "one row": ('{"a":{"0":2},"b":{"0":20}}', MEANS),
    "one column": ('{"a":{"0":1,"1":3}}', {"a": 2}),
    "series": ('{"0":1,"1":3}', 2),
    "lists in cells": ('{"a":{"0":1,"1":3},"b":{"0":[10,20],"1":[20,30]}}', MEANS),
    "nested": (f'{{"train":{COLUMNS},"test":{INDEX}}}', {"train": MEANS, "test": MEANS}),
    "curves": ('{"a":{"100":1,"200":3},"b":{"200":20},"lr":1}', MEANS | {"lr": 1}),
    "episodes": ('{"episodes":[{"r":1.0},{"r":3.0}]}', {"episodes": {"r": 2}}),
    "reordered keys": ('[{"a":1,"b":10},{"b":30,"a":3}]', MEANS),
    "numbered columns": ('[{"0":1,"1":10},{"0":3,"1":30}]', {"0": 2, "1": 20}),
    "layers": ('{"h":{"0":[1,3],"1":[20]}}', {"h": {"0": 2, "1": 20}}),
    "numbered layers": ('{"0":{"w":[1,3]},"1":{"w":[20]}}', {"0": {"w": 2}, "1": {"w": 20}}),
}


@pytest.mark.parametrize("form", READ)
def test_rows_are_reduced(cli, form):
    text, means = READ[form]
    assert cli.json("mean", stdin=text.encode()) == means


def test_the_names_and_labels_of_a_split_table_are_never_data(cli):
    text = SPLIT.replace('"a","b"', "100,200").encode()
    assert cli.json("mean --across-leaves", stdin=text) == 11
    assert cli.json("sum --orient keys", stdin=text) == {"columns": 300, "index": 3, "data": 66}


def test_each_line_is_a_row_however_few_there_are(cli, tmp_path):
    shards = {"0.jsonl": "[1, 10]\n", "1.jsonl": "\n", "2.ndjson": "[2, 20]\n[3, 30]"}
    for name, text in shards.items():
        (tmp_path / name).write_text(text)
    assert cli.json("mean 0.jsonl --dim 0") == [1, 10]
    assert cli.json(f"mean {' '.join(shards)} --dim 0", says="joined") == [2, 20]
    (tmp_path / "misnamed.jsonl").write_text(json.dumps(json.loads(RECORDS), indent=2))
    assert cli.json("mean misnamed.jsonl --dim 0") == MEANS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINES[:-5], 'line 3, column 13: key "b": the JSON is truncated'),
        (LINES.replace("}\n", "},\n"), "line 1, column 17: not valid JSON"),
        (LINES.replace("\n", "", 1), "line 1, column 17: not valid JSON"),
        ("[1, 10]\n[2]\n", "line 2, column 1: the list is ragged"),
        (SPLIT.replace("2.0,", ""), "column 55: this row of the table has 1 cells"),
        (SPLIT.replace("0,1,2", "0,1"), "the table has 3 rows, and its index has 2"),
        (TABLE.replace('"a":2.0,', ""), "this row of the table has other keys than the first"),
        ("1,5\n2,5\n", "is CSV"),
        ("1 000\n2 000\n", "is a table of text"),
    ],
)
def test_lines_and_rows_that_are_in_doubt_are_refused(cli, text, cause):
    assert cause in cli.error(BAD_INPUT, "mean", stdin=text.encode())


def test_the_order_of_rows(cli):
    x = [row * row for row in range(12)]
    for table in [{"x": dict(enumerate(x))}, {row: {"x": cell} for row, cell in enumerate(x)}]:
        sorted_as_text = json.dumps(json.loads(json.dumps(table)), sort_keys=True)
        assert cli.json("amax --dim none", stdin=sorted_as_text.encode()) == {"x": x}
    shuffled = b'{"a": {"2": 5, "0": 6, "1": 7}, "b": {"0": 60, "1": 70, "2": 50}}'
    assert cli.json("amax --dim none", stdin=shuffled) == {"a": [5, 6, 7], "b": [50, 60, 70]}


def test_like_objects_are_stacked_at_any_depth(cli, assert_close):
    x = np.random.default_rng(0).normal(size=(2, 2, 2, 3))
    steps = [[{"s": [{"obs": {"x": row.tolist()}} for row in b]} for b in a] for a in x]
    got = cli.json("amax --dim none", stdin=json.dumps(steps).encode())
    assert_close(got, {"s": {"obs": {"x": x}}})


@pytest.mark.parametrize("text", [COLUMNS, INDEX, RECORDS, SPLIT, TABLE, LINES])
def test_a_column_serves_as_weights(cli, text):
    assert cli.json("sum --weights b", stdin=text.encode()) == {"a": 140}


@pytest.mark.parametrize(
    ("outer", "inner"), [("ab", "xy"), ("01", "01"), (["2020", "2021"], ["US", "FR"])]
)
def test_a_table_with_several_readings_needs_orient(cli, outer, inner):
    def named(keys, values):
        return dict(zip(keys, values, strict=True))

    table = named(outer, [named(inner, [1, 3]), named(inner, [5, 11])])
    text = json.dumps(table).encode()
    message = cli.error(BAD_INPUT, "mean", stdin=text)
    assert f'--orient columns if "{outer[0]}" is a column' in message
    assert cli.json("mean --orient columns", stdin=text) == named(outer, [2, 8])
    assert cli.json("mean --orient index", stdin=text) == named(inner, [3, 7])
    assert cli.json("mean --orient keys", stdin=text) == table
    assert cli.json("mean --across-leaves", stdin=text) == 5
    assert cli.json("amax --dim none", stdin=text) == table
    assert cli.json("mean --stack --dim 0", stdin=text, says="stacked") == table
    assert "columns, index or keys" in cli.error(USAGE, "mean --orient rows", stdin=text)


def test_one_column_with_named_rows_is_not_echoed(cli):
    text = b'{"a": {"x": 1, "y": 3}}'
    assert "--orient columns" in cli.error(BAD_INPUT, "mean", stdin=text)
    assert cli.json("mean --orient columns", stdin=text) == {"a": 2}


UNREADABLE = {
    '[{"x":1,"k":1},\n{"x":2}]': 'line 2, column 1: key "k": item [1] lacks this key',
    '[{"x":1},{"x":2,"k":1}]': 'key "k": item [0] lacks this key',
    '[{"x":1,"k":1,"k":2},{"x":2}]': 'key "k": duplicate key',
    '[{"x":1,"k":[1]},{"x":2,"k":[1,2]}]': 'key "k": the list is ragged: item [1] has length 2',
    '[{"x":1,"k":{"a":1}},{"x":2,"k":null}]': "item [1] is a number, where item [0] is an object",
    '[{"x":1,"k":9007199254740993},{"x":2,"k":0.5}]': "9007199254740993 would be rounded",
    '{"x":[1,2],"k":[[{"a":1}],[]]}': "item [1] has length 0",
    '{"x":{"0":1,"1":2},"k":{"0":"cat","1":"dog"}}': 'key "k": holds the text "cat"',
    '{"x":{"0":1,"1":2},"k":{"1":1,"2":0}}': 'key "k": lacks the row "0" of "x"',
    '{"x":[1,2],"k":{"0":1,"0":2}}': 'key "k"."0": duplicate key',
    '{"x":[1,2],"k":{"0":{"0":1},"1":{"0":2}}}': 'key "k": may be a table',
}


@pytest.mark.parametrize("text", UNREADABLE)
def test_a_key_that_cannot_be_read_is_named_and_can_be_left_out(cli, text):
    assert UNREADABLE[text] in cli.error(BAD_INPUT, "sum", stdin=text.encode())
    assert cli.json("sum --exclude k", stdin=text.encode()) == {"x": 3}
    assert cli.json("sum --select x", stdin=text.encode()) == {"x": 3}


def test_a_wanted_key_below_a_ragged_list_is_not_dropped(cli):
    text = b'{"r": [1], "runs": [[{"r": 1}], [{"r": 2}, {"r": 3}]]}'
    assert "ragged" in cli.error(BAD_INPUT, "sum --select *r", stdin=text)


def test_whole_numbers_may_be_spelled_either_way(cli):
    text = b'{"x": [1, 2, 4], "i": [1.0, 0.0, 1.0]}'
    assert cli.json("sum --mask i", stdin=text) == {"x": 5}
    assert cli.json("segment_reduce --index i", stdin=text) == {"x": [2, 5]}
    scatter = "scatter_reduce --index i --src s"
    assert cli.json(scatter, stdin=b'{"x": [1, 2], "i": [0], "s": [0.5]}') == {"x": [1.5, 2]}
    text = b'{"x": [1, 2], "i": [0], "s": [2]}'
    assert cli.json(f"{scatter} --reduce mean", stdin=text) == {"x": [1.5, 2]}
