"""xarray, h5py, zarr and a model's parameters, against those libraries' own results."""

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from torch.testing import assert_close

import tdreduce

RNG = np.random.default_rng(0)
# The sizes are equal, so that only the names tell the dims apart.
AIR = xr.DataArray(
    RNG.normal(size=(3, 3, 3)),
    dims=("time", "lat", "batch"),
    coords={"lat": [0.0, 30.0, 60.0], "time": list("abc"), "hour": ("time", [1, 2, 3]), "z": 2},
    name="air",
)
WEATHER = xr.Dataset({"air": AIR, "rain": AIR.isel(batch=0).T ** 2, "height": AIR.lat * 2})


def same(ours, theirs):
    assert type(ours) is type(theirs)
    xr.testing.assert_allclose(ours, theirs, rtol=1e-12)
    assert getattr(ours, "name", None) == getattr(theirs, "name", None)


@pytest.mark.parametrize(
    "data", [AIR, AIR.T, AIR.chunk(2), WEATHER], ids=["array", "T", "dask", "set"]
)
@pytest.mark.parametrize("dim", [None, "time", "batch", ("batch", "lat")], ids=str)
def test_dims_go_by_name(client, data, dim):
    same(client.mean(data, dim), data.mean(dim))
    same(client.var(data, dim, ddof=0), data.var(dim))
    same(client.amax(data, dim, keepdim=True), data.max(dim, keepdims=True))


def test_results_keep_the_coordinates_that_still_hold(client):
    same(client.cumsum(AIR, "lat"), AIR.cumsum("lat"))
    same(client.sum(AIR, axis=-1), AIR.sum("batch"))
    same(client.max(AIR, "time").indices, AIR.argmax("time"))
    quantiles = AIR.quantile([0.1, 0.5], "time").assign_coords(z=2)
    same(client.quantile(AIR, [0.1, 0.5], "time"), quantiles)
    groups = AIR.groupby(xr.DataArray([1, 0, 1], dims="lat", name="group")).sum()
    expected = groups.drop_vars("group").rename(group="lat")
    same(client.segment_reduce(AIR, [1, 0, 1], dim="lat"), expected)
    same(client.stream([AIR[:1], AIR[1:]], ["mean"], "time")["mean"], AIR.mean("time"))
    same(client.evaluate(lambda x: x.sum(), AIR) + AIR, AIR.sum() + AIR)


def test_text_and_times_pass_through(client):
    data = WEATHER.assign(site=AIR.time.astype(object), day=("time", np.arange(3).astype("M8[s]")))
    assert client.mean(data, "lat")[["site", "day"]].equals(data[["site", "day"]])


def test_masks_and_weights_lie_by_name(client):
    weights, mask = np.cos(np.deg2rad(AIR.lat)), (AIR.isel(batch=0) > -0.5).T
    for data in (AIR, WEATHER[["air", "rain"]]):
        dims = ("lat", "time")
        same(client.mean(data, dims, weights=weights), data.weighted(weights).mean(dims))
        same(client.sum(data, "time", mask=mask), data.where(mask).sum("time"))
    for call, complaint in (
        (lambda: client.mean(AIR, weights=weights[::-1]), "coordinates on 'lat'"),
        (lambda: client.mean(AIR, mask=mask.rename(lat="y")), "the dim 'y'"),
        (lambda: client.mean(AIR, "lon"), "no dim is named 'lon'"),
        (lambda: client.mean([AIR, AIR.T]), "dims differ"),
        (lambda: client.stream([AIR, AIR.T], ["mean"], "time"), "batch 1: its dims are"),
        (lambda: client.evaluate(lambda x: x * weights, AIR), "goes by position"),
        (lambda: client.evaluate(lambda x: x.sum("time").sum("lat"), AIR), "lat"),
    ):
        with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
            call()


BIG = RNG.normal(size=(1500, 1100)).astype(np.float32)


@pytest.fixture(params=["h5py", "zarr"])
def group(request, tmp_path):
    if request.param == "zarr":
        root = zarr.open_group(tmp_path / "data.zarr")
        root.create_group("a").create_array("big", data=BIG, chunks=(400, 300))
        root.create_array("one", data=np.array(7))
        root.create_array("none", shape=(0, 2), dtype="int8", chunks=(1, 2))
        root.create_array("text", shape=(1,), dtype=str)
        yield root
        return
    with h5py.File(tmp_path / "data.h5", "w") as root:
        root.create_dataset("a/big", data=BIG.astype(">f4"), chunks=(400, 300))
        root.update(one=7, none=np.zeros((0, 2), np.int8), text=["label"])
        yield root


def test_a_group_is_a_dict(client, group):
    result = client.sum(group, dtype="float64")
    assert list(result) == ["a", "none", "one", "text"]
    assert (result["none"], result["one"], type(result["text"])) == (0, 7, type(group["text"]))
    assert_allclose(result["a"]["big"], BIG.sum(dtype=float), 1e-12)
    assert client.sum([group["one"], group["one"]]) == 14
    assert list(client.describe(group, select="*.big")) == ["a.big"]


@pytest.mark.parametrize("dim", [0, 1])
def test_an_array_is_read_by_whole_chunks_and_never_whole(client, group, monkeypatch, dim):
    array, sizes = group["a"]["big"], []
    read = type(array).__getitem__

    def noting(self, box):
        sizes.append((part := read(self, box)).size)
        return part

    monkeypatch.setattr(type(array), "__getitem__", noting)
    assert_allclose(client.var(array, dim), BIG.var(dim, float, ddof=1), 2**-23)
    assert max(sizes) < BIG.size
    assert sum(sizes) < 2 * BIG.size


def test_a_models_parameters(client):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Linear(2, 2)).double()
    model[0].bias.requires_grad_(False)
    model(torch.ones(3, dtype=torch.float64)).sum().backward()
    norms = {name: each.detach().norm() for name, each in model.named_parameters()}
    for data in (
        model.parameters(),
        list(model.parameters()),
        torch.nn.ParameterList(model.parameters()),
    ):
        assert_close(client.norm(data), list(norms.values()))
    assert_close(client.norm(model.named_parameters()), norms)
    total = client.norm([each.grad for each in model.parameters()], reduce=True)
    assert_close(total, torch.nn.utils.clip_grad_norm_(model.parameters(), np.inf))
    mixed = [torch.ones(2), torch.ones(2, dtype=torch.bfloat16)]
    assert_close(client.sum(mixed), [each.sum() for each in mixed])
