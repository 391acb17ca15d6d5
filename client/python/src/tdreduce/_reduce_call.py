"""The Reduce RPC, from the caller's objects to the caller's objects."""

from collections.abc import Mapping
from typing import Any

from ._decode import Decoder
from ._encode import encode_request
from ._errors import InvalidArgumentError
from ._exchange import Call, Exchange
from ._options import CallOptions, Dim, Options, StatsOptions, check_known
from ._reduction import OP_OPTIONS, Question, Reduction, normalize
from ._reports import Metrics, read_metrics
from ._schema import DEVICE, Message, message
from ._tree import read_tree


def reduce_call(
    data: Any, reductions: Mapping[str, Reduction], dim: Dim, keepdim: bool, options: Options
) -> Exchange[tuple[dict[str, Any], Metrics]]:
    """Gives the results by name. `dim`, `keepdim` and `options` are shared by the reductions."""
    check_known(options, StatsOptions)
    shared = normalize({"dim": dim, "keepdim": keepdim or None, **options})
    tree = read_tree(data, options)
    questions = [Question(name, reduction, shared, tree) for name, reduction in reductions.items()]
    for option, ops in OP_OPTIONS.items():
        if option in shared and not any(question.op in ops for question in questions):
            raise InvalidArgumentError(f"{option} applies only to {' and '.join(ops)}")

    request = message("ReduceRequest")(
        reductions=[question.message for question in questions], options=_call_options(options)
    )
    with_elements = not request.options.validate_only
    encoded = encode_request(request, {"input": tree}, with_elements=with_elements)
    encoded = yield Call("Reduce", encoded, options.get("timeout"))
    reply = message("ReduceResponse").FromString(encoded)

    results = {}
    for name, question, result in zip(reductions, questions, reply.results, strict=True):
        decoder = Decoder(with_elements=with_elements, key_transform=question.key_transform)
        value = decoder.value(result.value, tree)
        results[name] = bool(value) if question.wants_bool and with_elements else value
    return results, read_metrics(reply.metrics)


def _call_options(options: CallOptions) -> Message:
    devices = {"auto": 0, **DEVICE.numbers}
    device = options.get("device") or "auto"
    if device not in devices:
        raise InvalidArgumentError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    return message("CallOptions")(
        device=devices[device], validate_only=bool(options.get("validate_only"))
    )
