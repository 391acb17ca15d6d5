#include "client/python/native/fields.h"

#include <array>
#include <concepts>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <variant>

#include "engine/support/status.h"
#include "engine/tensor/nan.h"
#include "engine/tensor/text.h"

namespace tdreduce::python {
namespace {

// The names of each enum's values, from the one whose number is 1.
constexpr auto NamesOf(Scope) { return std::array{"all", "batch", "feature", "none"}; }
constexpr auto NamesOf(Fill) { return std::array{"zeros", "ones", "full", "rand", "randn"}; }
constexpr auto NamesOf(Device) { return std::array{"cpu", "cuda"}; }
constexpr auto NamesOf(IndexKind) { return std::array{"keys", "offsets"}; }
constexpr auto NamesOf(Interpolation) {
  return std::array{"linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf"};
}
constexpr auto NamesOf(OperandLayout) {
  return std::array{"last_dims", "first_dims", "reduced_dims"};
}

template <size_t kCount, class Enum>
auto ListNames(const char* (*name_of)(Enum)) {
  std::array<const char*, kCount> names{};
  for (size_t i = 0; i < kCount; ++i) names[i] = name_of(static_cast<Enum>(i + 1));
  return names;
}

auto NamesOf(Op) { return ListNames<kAllOps.size()>(OpName); }
auto NamesOf(DType) { return ListNames<kAllDTypes.size()>(DTypeName); }
auto NamesOf(Function) { return ListNames<static_cast<size_t>(Function::kExpm1)>(FunctionName); }

// Calls `visit(name, field)` for each field of a message.
template <class Message, class Visitor>
void ForEachField(Message& message, Visitor visit) {
#define TDREDUCE_FIELD(name) \
  if constexpr (requires { message.name; }) visit(#name, message.name)
  // Each message has some of these.
  TDREDUCE_FIELD(across_leaves);
  TDREDUCE_FIELD(approx);
  TDREDUCE_FIELD(axes);
  TDREDUCE_FIELD(axis);
  TDREDUCE_FIELD(bias);
  TDREDUCE_FIELD(bins);
  TDREDUCE_FIELD(correction);
  TDREDUCE_FIELD(cotangent);
  TDREDUCE_FIELD(destination);
  TDREDUCE_FIELD(dim);
  TDREDUCE_FIELD(discount);
  TDREDUCE_FIELD(dtype);
  TDREDUCE_FIELD(edges);
  TDREDUCE_FIELD(exclude);
  TDREDUCE_FIELD(exclude_self);
  TDREDUCE_FIELD(fill);
  TDREDUCE_FIELD(fill_value);
  TDREDUCE_FIELD(fisher);
  TDREDUCE_FIELD(function);
  TDREDUCE_FIELD(group_depth);
  TDREDUCE_FIELD(group_separator);
  TDREDUCE_FIELD(high);
  TDREDUCE_FIELD(ignore_weights);
  if constexpr (!requires { message.index.shape; }) TDREDUCE_FIELD(index);  // If it is a name.
  TDREDUCE_FIELD(index_kind);
  TDREDUCE_FIELD(index_shape);
  TDREDUCE_FIELD(input);
  TDREDUCE_FIELD(inputs);
  TDREDUCE_FIELD(interpolation);
  TDREDUCE_FIELD(k);
  TDREDUCE_FIELD(keepdim);
  TDREDUCE_FIELD(key_prefix);
  TDREDUCE_FIELD(key_suffix);
  TDREDUCE_FIELD(keys);
  TDREDUCE_FIELD(largest);
  TDREDUCE_FIELD(like);
  TDREDUCE_FIELD(low);
  TDREDUCE_FIELD(mask);
  TDREDUCE_FIELD(mask_layout);
  TDREDUCE_FIELD(name);
  TDREDUCE_FIELD(num_segments);
  TDREDUCE_FIELD(op);
  TDREDUCE_FIELD(operands);
  TDREDUCE_FIELD(output);
  TDREDUCE_FIELD(output_dtype);
  TDREDUCE_FIELD(p);
  TDREDUCE_FIELD(q);
  TDREDUCE_FIELD(quantiles);
  TDREDUCE_FIELD(range);
  TDREDUCE_FIELD(reduction);
  TDREDUCE_FIELD(reset);
  TDREDUCE_FIELD(reverse);
  TDREDUCE_FIELD(seed);
  TDREDUCE_FIELD(select);
  TDREDUCE_FIELD(shape);
  TDREDUCE_FIELD(skip_nan);
  TDREDUCE_FIELD(source);
  TDREDUCE_FIELD(src);
  TDREDUCE_FIELD(value);
  TDREDUCE_FIELD(values);
  TDREDUCE_FIELD(weights);
  TDREDUCE_FIELD(weights_layout);
#undef TDREDUCE_FIELD
}

// Calls `visit(name, value)` for the fields that are set. In a namedtuple, () is unset too.
void ForEachItem(nb::handle message, absl::FunctionRef<void(std::string_view, nb::handle)> visit) {
  if (nb::isinstance<nb::dict>(message)) {
    for (const auto [name, value] : nb::borrow<nb::dict>(message)) {
      if (!value.is_none()) visit(TextOf(name), value);
    }
    return;
  }
  const auto names = nb::cast<nb::tuple>(message.attr("_fields"));
  for (size_t i = 0; const nb::handle value : nb::cast<nb::tuple>(message)) {
    const bool is_unset =
        value.is_none() || (nb::isinstance<nb::tuple>(value) && nb::len(value) == 0);
    if (!is_unset) visit(TextOf(names[i]), value);
    ++i;
  }
}

void RefuseName(std::string_view name) { Check(Invalid(Quote(name), " is not known")); }

template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

// Makes `variant` the alternative that has this name. `names` is in the alternatives' order.
template <size_t kIndex = 0, class Variant>
void ReadAlternative(std::span<const char* const> names, std::string_view name, nb::handle object,
                     Variant& variant) {
  if constexpr (kIndex == std::variant_size_v<Variant>) {
    RefuseName(name);
  } else if (name != names[kIndex]) {
    ReadAlternative<kIndex + 1>(names, name, object, variant);
  } else {
    variant.template emplace<kIndex>(
        FromPython<std::variant_alternative_t<kIndex, Variant>>(object));
  }
}

// The names of each oneof's fields.
constexpr auto NamesOf(const Axes&) { return std::array{"scope", "dims", "leaf_dims", "names"}; }
constexpr auto NamesOf(const nodes::Operand&) {
  return std::array{"", "name", "float_value", "int_value", "bool_value"};
}
constexpr std::array kNodeKinds = {"elementwise", "create",         "cast",           "reshape",
                                   "unsqueeze",   "get_item",       "make_dict",      "gather",
                                   "reduce",      "segment_reduce", "scatter_reduce", "transpose"};
static_assert(kNodeKinds.size() == std::variant_size_v<decltype(Node::kind)>);

template <class T>
concept DimList = std::same_as<T, Dims> || std::same_as<T, LeafDims> || std::same_as<T, DimNames>;

template <class T>
nb::object Write(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else if constexpr (std::is_enum_v<T>) {
    return nb::str(NamesOf(value).at(static_cast<size_t>(value) - 1));
  } else if constexpr (std::same_as<T, std::string>) {
    return ToPython(value);
  } else if constexpr (std::same_as<T, FillValue>) {
    if (!value.is_rounded()) return Write<std::optional<double>>(value);
    return *value < 0 ? Write(static_cast<int64_t>(value.bits())) : Write(value.bits());
  } else if constexpr (Optional<T>) {
    return value ? Write(*value) : nb::none();
  } else if constexpr (DimList<T>) {
    return Write(value.values);
  } else if constexpr (std::ranges::range<T>) {
    nb::object items = nb::steal(PyTuple_New(std::ssize(value)));
    if (!items.is_valid()) throw nb::python_error();
    for (Py_ssize_t i = 0; const auto& item : value) {
      PyTuple_SetItem(items.ptr(), i++, Write(item).release().ptr());
    }
    return items;
  } else if constexpr (std::same_as<T, Axes>) {
    nb::dict oneof;
    oneof[NamesOf(value).at(value.index())] =
        std::visit([](auto& own) { return Write(own); }, value);
    return oneof;
  } else {
    nb::dict fields;
    ForEachField(value, [&](const char* name, const auto& field) { fields[name] = Write(field); });
    return fields;
  }
}

}  // namespace

std::string_view TextOf(nb::handle text) {
  Py_ssize_t size = 0;
  const char* const data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<size_t>(size)};
}

template <class T>
T FromPython(nb::handle object) {
  T value{};
  if (object.is_none()) return value;
  if constexpr (std::same_as<T, double>) {
    value = Canonical(nb::cast<double>(object));
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = nb::cast<T>(object);
  } else if constexpr (std::is_enum_v<T>) {
    static const auto names = std::apply(
        [](auto... name) { return std::array{std::string_view(name)...}; }, NamesOf(value));
    const auto found = std::ranges::find(names, TextOf(object));
    if (found == names.end()) RefuseName(TextOf(object));
    value = static_cast<T>(found - names.begin() + 1);
  } else if constexpr (std::same_as<T, std::string>) {
    value = TextOf(object);
  } else if constexpr (std::same_as<T, FillValue>) {
    if (!nb::isinstance<nb::int_>(object)) return FromPython<double>(object);
    return nb::cast<double>(object) < 0 ? T(nb::cast<int64_t>(object))
                                        : T(nb::cast<uint64_t>(object));
  } else if constexpr (Optional<T>) {
    value = FromPython<typename T::value_type>(object);
  } else if constexpr (DimList<T>) {
    value.values = FromPython<decltype(value.values)>(object);
  } else if constexpr (std::ranges::range<T>) {
    for (const nb::handle item : nb::tuple(object)) {
      value.push_back(FromPython<typename T::value_type>(item));
    }
  } else if constexpr (std::same_as<T, Axes> || std::same_as<T, nodes::Operand>) {
    if constexpr (std::same_as<T, Axes>) value = Scope::kAll;
    ForEachItem(object, [&](std::string_view name, nb::handle own) {
      ReadAlternative(NamesOf(value), name, own, value);
    });
  } else if constexpr (std::same_as<T, Node>) {
    value.name = TextOf(object.attr("name"));
    ReadAlternative(kNodeKinds, TextOf(object.attr("kind")), object.attr("fields"), value.kind);
  } else {
    ForEachItem(object, [&](std::string_view name, nb::handle own) {
      bool is_known = false;
      ForEachField(value, [&]<class Field>(std::string_view field_name, Field& field) {
        if (field_name != name) return;
        field = FromPython<Field>(own);
        is_known = true;
      });
      if (!is_known) RefuseName(name);
    });
  }
  return value;
}

template DType FromPython(nb::handle);
template Device FromPython(nb::handle);
template Shape FromPython(nb::handle);
template Scatter FromPython(nb::handle);
template Segments FromPython(nb::handle);
template std::optional<Backward> FromPython(nb::handle);
template std::optional<PartialSegments> FromPython(nb::handle);
template std::vector<Node> FromPython(nb::handle);
template std::vector<Reduction> FromPython(nb::handle);
template std::vector<std::string> FromPython(nb::handle);

nb::object ToPython(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  PyObject* const decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

nb::object ToPython(const std::vector<std::string>& texts) { return Write(texts); }
nb::object ToPython(const Shape& shape) { return Write(shape); }
nb::object ToPython(const std::vector<Reduction>& reductions) { return Write(reductions); }
nb::object ToPython(const std::optional<PartialSegments>& segments) { return Write(segments); }

}  // namespace tdreduce::python
