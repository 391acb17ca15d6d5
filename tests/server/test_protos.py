"""The code that protoc generates for languages that have no SDK."""

import re

import pytest


@pytest.fixture
def generate(run, root, tmp_path):
    """`generate(language)` maps the path of each generated file to its text."""

    def generate(language):
        protos = sorted((root / "proto").glob("tdreduce/v1/*.proto"))
        run("protoc", f"--proto_path={root}/proto", f"--{language}_out={tmp_path}", *protos)
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        return {str(path.relative_to(tmp_path)): path.read_text() for path in files}

    return generate


def declared(keyword, files):
    return {re.search(rf"^{keyword} ([\w.]+)", text, re.MULTILINE)[1] for text in files.values()}


def test_go_gets_one_package(generate):
    files = generate("go")
    assert "tdreduce/v1/service.pb.go" in files
    assert declared("package", files) == {"tdreducev1"}


def test_java_has_the_names_that_protoc_gives_by_default(generate):
    files = generate("java")
    assert declared("package", files) == {"tdreduce.v1"}
    for name in ["Graph", "Service", "Tensor", "TensorOuterClass", "ReduceRequest"]:
        assert f"tdreduce/v1/{name}.java" in files


def test_csharp_has_the_namespace_that_protoc_gives_by_default(generate):
    assert declared("namespace", generate("csharp")) == {"Tdreduce.V1"}
