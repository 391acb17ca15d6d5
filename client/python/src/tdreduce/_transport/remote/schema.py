"""The messages and enums of proto/, from a descriptor set that is compiled at build time.

Generated modules would demand a protobuf runtime at least as new as the protoc that wrote them,
and would clash in the default descriptor pool with stubs that the caller has generated.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_PACKAGE = "tdreduce.v1"
_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("schema.binpb").read_bytes()
).file
_MESSAGES = message_factory.GetMessages(list(_FILES))

# An instance of a class that exists only at run time.
Message = Any


def message(name: str) -> Any:
    """The class of a message, such as "ReduceRequest"."""
    return _MESSAGES[f"{_PACKAGE}.{name}"]


def method_path(name: str) -> str:
    return f"/{_PACKAGE}.ReductionService/{name}"


class Enum:
    """A wire enum under Python's names: DTYPE_INT8 is "int8". The unspecified value has none."""

    def __init__(self, name: str) -> None:
        (enum,) = (enum for file in _FILES for enum in file.enum_type if enum.name == name)
        unspecified, *values = enum.value
        prefix = unspecified.name.removesuffix("UNSPECIFIED")
        self.numbers = {value.name.removeprefix(prefix).lower(): value.number for value in values}
        self._names = {number: name for name, number in self.numbers.items()}

    def name(self, number: int) -> str:
        """The name of a value, or its digits if it is newer than this package."""
        return self._names.get(number) or str(number)


DEVICE = Enum("Device")
DTYPE = Enum("Dtype")
FALLBACK_REASON = Enum("FallbackReason")
FILL = Enum("Fill")
FUNCTION = Enum("Function")
INDEX_KIND = Enum("IndexKind")
INTERPOLATION = Enum("Interpolation")
JOINING = Enum("Joining")
OP = Enum("Op")
OPERAND_LAYOUT = Enum("OperandLayout")
ORIENT = Enum("Orient")
SCOPE = Enum("Scope")
