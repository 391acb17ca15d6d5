"""The simplest client of Compute: it reads one message, then writes its answer, in turn."""

import queue

import numpy as np
from stubs import PATIENCE_SECONDS, SERVICE, message, value

Request, Response = message("ComputeRequest"), message("ComputeResponse")
_DTYPES = message("Tensor").DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number


def leaves(data):
    if not isinstance(data, dict):
        return [np.asarray(data)]
    described = ("batch_size", "dim_names")
    return [leaf for key in data if key not in described for leaf in leaves(data[key])]


def shape_of(array):
    return {"dtype": f"DTYPE_{array.dtype.name.upper()}", "shape": array.shape}


def shapes(data):
    """An array or a dict as a Value without elements."""
    if not isinstance(data, dict):
        return {"tensor": shape_of(np.asarray(data))}
    described = {key: data[key] for key in ("batch_size", "dim_names") if key in data}
    entries = [{"key": key, "value": shapes(data[key])} for key in data if key not in described]
    return {"dict": {**described, "entries": entries}}


def part(tensors, box):
    ranges = (slice(start, start + size) for start, size in zip(box.start, box.shape, strict=True))
    return tensors[box.tensor][(*ranges, ...)]


def answer_to(wanted, tensors):
    data = b"".join(part(tensors, box).tobytes() for box in wanted.boxes)
    return Request(boxes={"boxes": wanted.boxes, "data": data})


class Compute:
    """One call. It keeps gRPC's default limit of 4 MiB on what it receives."""

    def __init__(self, stub, **first):
        self._outbox, self._ready = queue.SimpleQueue(), queue.SimpleQueue()
        method = stub.channel.stream_stream(
            SERVICE + "Compute", Request.SerializeToString, Response.FromString
        )
        self.rpc = method(self._requests(), timeout=PATIENCE_SECONDS)
        self.rpc.add_callback(lambda: (self._ready.put(None), self._outbox.put(None)))
        self.wanted, self.result_sizes = [], []
        self.results, self.gradients, self.summary = None, None, None
        self._tensors, self._times_written = [], []
        self._ready.get()
        if first:
            self.send(Request(**first))

    def _requests(self):
        self._ready.put(None)
        for request in iter(self._outbox.get, None):
            yield request
            self._ready.put(None)

    def send(self, request):
        """Blocks until gRPC has taken the whole message, as a write in Go or C++ does."""
        if self.rpc.is_active():
            self._outbox.put(request)
            self._ready.get(timeout=PATIENCE_SECONDS)

    def close(self):
        self._outbox.put(None)

    def read(self):
        """The next `wanted`, or None after an `input_read` or the summary."""
        for response in self.rpc:
            kind = response.WhichOneof("kind")
            if kind == "wanted":
                self.wanted.append(response.wanted)
                return response.wanted
            if kind == "outline":
                assert self.results is None
                self.results = {r.name: self._make(r.value) for r in response.outline.results}
                self.gradients = {r.name: self._make(r.value) for r in response.outline.gradients}
            elif kind == "results":
                self._paste(response.results)
            elif kind == "summary":
                self.summary = response.summary
            else:
                return None
        return None

    def serve(self, *values):
        """Answers from the leaves of these values until the server has read enough."""
        tensors = [leaf for each in values for leaf in leaves(each)]
        while wanted := self.read():
            self.send(answer_to(wanted, tensors))
        return self

    def finish(self, complete=True):
        self.close()
        while self.summary is None:
            assert self.read() is None
        assert all(np.all(times == complete) for times in self._times_written)
        return self

    def _make(self, proto):
        if proto.HasField("dict"):
            return {entry.key: self._make(entry.value) for entry in proto.dict.entries}
        dtype = _DTYPES[proto.tensor.dtype].name.removeprefix("DTYPE_").lower()
        self._tensors.append(np.zeros(proto.tensor.shape, dtype))
        self._times_written.append(np.zeros(proto.tensor.shape, np.uint8))
        return self._tensors[-1]

    def _paste(self, boxes):
        data, offset = boxes.data, 0
        for box in boxes.boxes:
            target = part(self._tensors, box)
            target[...] = np.frombuffer(data, target.dtype, target.size, offset).reshape(box.shape)
            part(self._times_written, box)[...] += 1
            offset += target.nbytes
        assert offset == len(data)
        self.result_sizes.append(offset)


def reduce(stub, data, *reductions, **fields):
    request = {"input": shapes(data), "reductions": reductions, **fields}
    return Compute(stub, reduce=request).serve(data).finish()


def merge(stub, partials, **fields):
    tensors = [np.frombuffer(each.SerializeToString(), np.uint8) for each in partials]
    outline = {"request": fields, "partial_sizes": [each.size for each in tensors]}
    return Compute(stub, merge=outline).serve(*tensors).finish()


def stream(stub, chunks, *reductions, inline=False, **fields):
    """Each chunk is a dict with an `input`, and perhaps then a `mask` and `weights`."""
    call = Compute(stub, stream={"reductions": reductions, **fields})
    for chunk in chunks:
        call.send(Request(chunk={k: (value if inline else shapes)(v) for k, v in chunk.items()}))
        if not inline and any(leaf.size for leaf in leaves(chunk)):
            call.serve(chunk)
    call.send(Request(end={}))
    return call.finish()
