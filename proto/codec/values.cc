#include "proto/codec/values.h"

#include <bit>
#include <type_traits>
#include <utility>

#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/nan.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"
#include "proto/codec/encode.h"
#include "proto/codec/enums.h"

namespace tdreduce::codec {
namespace {

static_assert(std::endian::native == std::endian::little, "payloads are used as they arrive");

// What an empty tensor points at, since null means that the elements are not known.
alignas(64) constexpr std::byte kNoElements{};

// The list that holds elements of type T.
template <class T>
const auto& ListOf(const v1::Tensor& proto) {
  if constexpr (std::is_same_v<T, Bool>) {
    return proto.bool_values();
  } else if constexpr (!std::is_integral_v<T>) {
    return proto.float_values();
  } else if constexpr (std::is_signed_v<T>) {
    return proto.int_values();
  } else {
    return proto.uint_values();
  }
}

template <class T>
auto& MutableListOf(v1::Tensor& proto) {
  if constexpr (std::is_same_v<T, Bool>) {
    return *proto.mutable_bool_values();
  } else if constexpr (!std::is_integral_v<T>) {
    return *proto.mutable_float_values();
  } else if constexpr (std::is_signed_v<T>) {
    return *proto.mutable_int_values();
  } else {
    return *proto.mutable_uint_values();
  }
}

const char* ListName(DType dtype) {
  if (IsFloat(dtype)) return "float_values";
  if (IsSignedInteger(dtype)) return "int_values";
  return IsUnsignedInteger(dtype) ? "uint_values" : "bool_values";
}

// The most that one element takes on the wire in its list.
int64_t ListedBytes(DType dtype) {
  if (IsFloat(dtype)) return 8;
  return dtype == DType::kBool ? 1 : (8 * SizeOf(dtype) + 6) / 7;
}

template <class T>
absl::Status ReadList(const v1::Tensor& proto, int64_t listed, Allocator allocate, Tensor& tensor) {
  const auto& list = ListOf<T>(proto);
  if (list.size() != listed) {
    return Invalid("dtype ", DTypeName(tensor.dtype), " takes its elements in data or ",
                   ListName(tensor.dtype), ", but another list is given");
  }
  if (listed != tensor.elements()) {
    return Invalid("shape ", FormatShape(tensor.shape), " needs ", tensor.elements(),
                   " elements, but ", ListName(tensor.dtype), " has ", listed);
  }
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const memory, allocate(tensor.bytes()));
  T* const elements = reinterpret_cast<T*>(memory);
  for (int i = 0; i < list.size(); ++i) {
    if constexpr (std::is_integral_v<T>) {
      if (!std::in_range<T>(list[i])) {
        return Invalid(ListName(tensor.dtype), "[", i, "] is ", list[i], ", which does not fit ",
                       DTypeName(tensor.dtype));
      }
      elements[i] = static_cast<T>(list[i]);
    } else {
      elements[i] = Narrow<T>(Canonical(static_cast<double>(list[i])));
    }
  }
  tensor.data = elements;
  return absl::OkStatus();
}

// Terms of WriteCost: the tags and lengths around one value, one size in a shape, and the messages
// that hold one entry.
constexpr int64_t kWireBytesPerValue = 40;
constexpr int64_t kWireBytesPerDim = 8;
constexpr int64_t kMemoryBytesPerValue = 400;

void AddCost(const Value& value, Form form, bool with_elements, WriteCost& cost) {
  int64_t structure = kWireBytesPerValue;
  if (const auto* dict = std::get_if<TensorDict>(&value)) {
    structure += kWireBytesPerDim * std::ssize(dict->batch_size);
    for (const std::string& name : dict->dim_names) structure += 4 + std::ssize(name);
    for (const Entry& entry : dict->entries) {
      structure += std::ssize(entry.key);
      AddCost(entry.value, form, with_elements, cost);
    }
  } else {
    const auto& tensor = std::get<Tensor>(value);
    structure += kWireBytesPerDim * std::ssize(tensor.shape);
    if (with_elements && form == Form::kLists) {
      const int64_t listed = tensor.elements() * ListedBytes(tensor.dtype);
      cost.wire_bytes += listed;
      cost.memory_bytes += 8 * tensor.elements() + 2 * listed;
    } else if (with_elements) {
      cost.wire_bytes += tensor.bytes();
      if (tensor.bytes() < kMinReferencedBytes) cost.memory_bytes += tensor.bytes();
    }
  }
  // All but payloads is held three times: in the message, serialized, and in the framing.
  cost.wire_bytes += structure;
  cost.memory_bytes += kMemoryBytesPerValue + 3 * structure;
}

}  // namespace

void WriteTensor(const Tensor& tensor, Form form, v1::Tensor& proto, Payloads& payloads) {
  proto.set_dtype(ToProto(tensor.dtype));
  proto.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  if (tensor.data == nullptr) return;
  if (form == Form::kBytes) {
    const std::string_view bytes(static_cast<const char*>(tensor.data), tensor.bytes());
    proto.set_data(payloads.Add(bytes));
    return;
  }
  VisitDType(tensor.dtype, [&]<class T>(T) {
    auto& list = MutableListOf<T>(proto);
    const std::span elements(static_cast<const T*>(tensor.data), tensor.elements());
    list.Reserve(static_cast<int>(elements.size()));
    for (const T element : elements) list.AddAlreadyReserved(Widen(element));
  });
}

void WriteValue(const Value& value, Form form, v1::Value& proto, Payloads& payloads) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    WriteTensor(*tensor, form, *proto.mutable_tensor(), payloads);
    return;
  }
  const auto& dict = std::get<TensorDict>(value);
  v1::TensorDict& out = *proto.mutable_dict();
  out.mutable_batch_size()->Add(dict.batch_size.begin(), dict.batch_size.end());
  for (const std::string& name : dict.dim_names) out.add_dim_names(name);
  out.mutable_entries()->Reserve(static_cast<int>(dict.entries.size()));
  for (const Entry& entry : dict.entries) {
    v1::Entry& added = *out.add_entries();
    added.set_key(entry.key);
    WriteValue(entry.value, form, *added.mutable_value(), payloads);
  }
}

WriteCost CostOfWriting(const Value& value, Form form, bool with_elements) {
  WriteCost cost;
  AddCost(value, form, with_elements, cost);
  return cost;
}

absl::StatusOr<Value> ValueReader::Read(const v1::Value& proto, std::string_view field) {
  path_.clear();
  Value value;
  TDREDUCE_RETURN_IF_ERROR(Locate(ReadInto(proto, value), field));
  return value;
}

absl::StatusOr<Tensor> ValueReader::Read(const v1::Tensor& proto, std::string_view field) {
  path_.clear();
  Tensor tensor;
  TDREDUCE_RETURN_IF_ERROR(Locate(ReadTensor(proto, tensor), field));
  return tensor;
}

absl::StatusOr<Value> ValueReader::ReadWithoutElements(const v1::Value& proto,
                                                       std::string_view field) const {
  ValueReader lenient(payloads_, allocate_, /*elements_optional=*/true);
  TDREDUCE_ASSIGN_OR_RETURN(Value value, lenient.Read(proto, field));
  ForEachLeaf(value, [](Tensor& leaf) { leaf.data = nullptr; });
  return value;
}

absl::Status ValueReader::Locate(const absl::Status& status, std::string_view field) const {
  if (status.ok()) return status;
  absl::Status located = status;
  if (field.empty() || !path_.empty()) located = Within(FormatPath(path_), located);
  if (!field.empty()) located = Within(std::string(field), located);
  return located;
}

absl::Status ValueReader::ReadInto(const v1::Value& proto, Value& value) {
  if (proto.has_tensor()) return ReadTensor(proto.tensor(), value.emplace<Tensor>());
  if (proto.has_files()) {
    if (!open_files_) return Invalid("cannot be files; expected a tensor or a dict");
    TDREDUCE_ASSIGN_OR_RETURN(value, open_files_(proto.files()));
    return absl::OkStatus();
  }
  if (!proto.has_dict()) return Invalid("has no value; expected a tensor or a dict");
  const v1::TensorDict& source = proto.dict();
  auto& dict = value.emplace<TensorDict>();
  dict.batch_size.assign(source.batch_size().begin(), source.batch_size().end());
  dict.dim_names.assign(source.dim_names().begin(), source.dim_names().end());
  dict.entries.reserve(source.entries_size());
  for (const v1::Entry& entry : source.entries()) {
    path_.emplace_back(entry.key());
    Entry& added = dict.entries.emplace_back();
    added.key = entry.key();
    TDREDUCE_RETURN_IF_ERROR(ReadInto(entry.value(), added.value));
    path_.pop_back();
  }
  return absl::OkStatus();
}

absl::Status ValueReader::ReadTensor(const v1::Tensor& proto, Tensor& tensor) {
  const std::optional<DType> dtype = FromProto(proto.dtype());
  if (!dtype) return Invalid("the dtype is not set, or not known");
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t elements,
                            CheckedElements(std::span(proto.shape().data(), proto.shape_size())));
  tensor.dtype = *dtype;
  tensor.shape.assign(proto.shape().begin(), proto.shape().end());

  const std::string_view payload = payloads_.Find(proto.data());
  const int64_t listed = int64_t{proto.float_values_size()} + proto.int_values_size() +
                         proto.uint_values_size() + proto.bool_values_size();
  if (listed > 0) {
    if (!payload.empty()) return Invalid("has elements both in data and in a list; expected one");
    saw_lists_ = true;
    return VisitDType(*dtype,
                      [&]<class T>(T) { return ReadList<T>(proto, listed, allocate_, tensor); });
  }
  if (payload.empty() && elements_optional_) return absl::OkStatus();
  if (std::ssize(payload) != tensor.bytes()) {
    return Invalid("shape ", FormatShape(tensor.shape), " of ", DTypeName(*dtype), " needs ",
                   tensor.bytes(), " bytes, but data has ", payload.size());
  }
  tensor.data = elements > 0 ? static_cast<const void*>(payload.data()) : &kNoElements;
  return absl::OkStatus();
}

}  // namespace tdreduce::codec
