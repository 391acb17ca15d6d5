#include "proto/codec/reductions.h"

#include <string>
#include <variant>

#include "engine/support/status.h"
#include "engine/tensor/nan.h"
#include "proto/codec/enums.h"

namespace tdreduce::codec {
namespace {

using KeyPaths = google::protobuf::RepeatedPtrField<v1::KeyPath>;

template <class List>
std::vector<typename List::value_type> ToVector(const List& list) {
  return {list.begin(), list.end()};
}

template <class T, class List>
void Assign(const std::vector<T>& values, List* list) {
  list->Assign(values.begin(), values.end());
}

struct AxesWriter {
  v1::Axes& proto;

  void operator()(Scope scope) const { proto.set_scope(ToProto(scope)); }
  void operator()(const Dims& dims) const {
    Assign(dims.values, proto.mutable_dims()->mutable_values());
  }
  void operator()(const LeafDims& dims) const {
    Assign(dims.values, proto.mutable_leaf_dims()->mutable_values());
  }
  void operator()(const DimNames& names) const {
    Assign(names.values, proto.mutable_names()->mutable_values());
  }
};

std::optional<double> IfSet(bool is_set, double value) {
  return is_set ? std::optional(Canonical(value)) : std::nullopt;
}

void WriteFill(const FillValue& fill, v1::Reduction& proto) {
  if (!fill.is_rounded()) {
    if (fill) proto.set_fill_value(*fill);
  } else if (*fill < 0) {
    proto.set_int_fill_value(static_cast<int64_t>(fill.bits()));
  } else {
    proto.set_uint_fill_value(fill.bits());
  }
}

absl::StatusOr<FillValue> ReadFill(const v1::Reduction& proto) {
  if (proto.exact_fill_value_case() == v1::Reduction::EXACT_FILL_VALUE_NOT_SET) {
    return FillValue(IfSet(proto.has_fill_value(), proto.fill_value()));
  }
  if (proto.has_fill_value()) return Invalid("fill_value is given as a double and as an integer");
  return proto.has_int_fill_value() ? FillValue(proto.int_fill_value())
                                    : FillValue(proto.uint_fill_value());
}

void WritePaths(const std::vector<KeyPath>& paths, KeyPaths* protos) {
  for (const KeyPath& path : paths) Assign(path, protos->Add()->mutable_keys());
}

std::vector<KeyPath> ReadPaths(const KeyPaths& protos) {
  std::vector<KeyPath> paths;
  paths.reserve(protos.size());
  for (const v1::KeyPath& path : protos) paths.push_back(ToVector(path.keys()));
  return paths;
}

}  // namespace

void WriteAxes(const Axes& axes, v1::Axes& proto) { std::visit(AxesWriter{proto}, axes); }

Axes ReadAxes(const v1::Axes& proto, const Axes& if_unset) {
  if (proto.has_dims()) return Dims{ToVector(proto.dims().values())};
  if (proto.has_leaf_dims()) return LeafDims{ToVector(proto.leaf_dims().values())};
  if (proto.has_names()) return DimNames{ToVector(proto.names().values())};
  return proto.has_scope() ? FromProto(proto.scope()).value_or(Scope::kAll) : if_unset;
}

void WriteReduction(const Reduction& reduction, v1::Reduction& proto) {
  proto.set_name(reduction.name);
  proto.set_op(ToProto(reduction.op));
  WriteAxes(reduction.axes, *proto.mutable_axes());
  proto.set_keepdim(reduction.keepdim);
  proto.set_across_leaves(reduction.across_leaves);
  WritePaths(reduction.select, proto.mutable_select());
  WritePaths(reduction.exclude, proto.mutable_exclude());
  proto.set_key_prefix(reduction.key_prefix);
  proto.set_key_suffix(reduction.key_suffix);
  proto.set_skip_nan(reduction.skip_nan);
  if (reduction.output_dtype) proto.set_output_dtype(ToProto(*reduction.output_dtype));
  if (reduction.correction) proto.set_correction(*reduction.correction);
  if (reduction.p) proto.set_p(*reduction.p);
  if (reduction.q) proto.set_q(*reduction.q);
  Assign(reduction.quantiles, proto.mutable_quantiles());
  if (reduction.interpolation) proto.set_interpolation(ToProto(*reduction.interpolation));
  proto.set_approx(reduction.approx);
  if (reduction.bias) proto.set_bias(*reduction.bias);
  if (reduction.fisher) proto.set_fisher(*reduction.fisher);
  proto.set_reverse(reduction.reverse);
  if (reduction.discount) proto.set_discount(*reduction.discount);
  if (reduction.bins) proto.set_bins(*reduction.bins);
  if (reduction.range) {
    proto.mutable_range()->set_low(reduction.range->low);
    proto.mutable_range()->set_high(reduction.range->high);
  }
  Assign(reduction.edges, proto.mutable_edges());
  if (reduction.k) proto.set_k(*reduction.k);
  if (reduction.largest) proto.set_largest(*reduction.largest);
  proto.set_group_depth(reduction.group_depth);
  proto.set_group_separator(reduction.group_separator);
  WriteFill(reduction.fill_value, proto);
  proto.set_ignore_weights(reduction.ignore_weights);
  if (reduction.mask_layout) proto.set_mask_layout(ToProto(*reduction.mask_layout));
  if (reduction.weights_layout) proto.set_weights_layout(ToProto(*reduction.weights_layout));
}

absl::StatusOr<Reduction> ReadReduction(const v1::Reduction& proto) {
  const std::optional<Op> op = FromProto(proto.op());
  if (!op) return Invalid("the op is not set");
  TDREDUCE_ASSIGN_OR_RETURN(const FillValue fill_value, ReadFill(proto));
  return Reduction{
      .op = *op,
      .axes = ReadAxes(proto.axes(), Scope::kAll),
      .keepdim = proto.keepdim(),
      .across_leaves = proto.across_leaves(),
      .skip_nan = proto.skip_nan(),
      .correction = IfSet(proto.has_correction(), proto.correction()),
      .p = IfSet(proto.has_p(), proto.p()),
      .q = IfSet(proto.has_q(), proto.q()),
      .quantiles = ToVector(proto.quantiles()),
      .interpolation = FromProto(proto.interpolation()),
      .approx = proto.approx(),
      .bias = proto.has_bias() ? std::optional(proto.bias()) : std::nullopt,
      .fisher = proto.has_fisher() ? std::optional(proto.fisher()) : std::nullopt,
      .bins = proto.has_bins() ? std::optional(proto.bins()) : std::nullopt,
      .range = proto.has_range()
                   ? std::optional(Interval{proto.range().low(), proto.range().high()})
                   : std::nullopt,
      .edges = ToVector(proto.edges()),
      .k = proto.has_k() ? std::optional(proto.k()) : std::nullopt,
      .largest = proto.has_largest() ? std::optional(proto.largest()) : std::nullopt,
      .fill_value = fill_value,
      .ignore_weights = proto.ignore_weights(),
      .group_depth = proto.group_depth(),
      .group_separator = proto.group_separator(),
      .output_dtype = FromProto(proto.output_dtype()),
      .select = ReadPaths(proto.select()),
      .exclude = ReadPaths(proto.exclude()),
      .key_prefix = proto.key_prefix(),
      .key_suffix = proto.key_suffix(),
      .name = proto.name(),
      .mask_layout = FromProto(proto.mask_layout()),
      .weights_layout = FromProto(proto.weights_layout()),
      .reverse = proto.reverse(),
      .discount = IfSet(proto.has_discount(), proto.discount()),
  };
}

absl::StatusOr<std::vector<Reduction>> ReadReductions(
    const google::protobuf::RepeatedPtrField<v1::Reduction>& protos) {
  std::vector<Reduction> reductions;
  reductions.reserve(protos.size());
  for (const v1::Reduction& proto : protos) {
    absl::StatusOr<Reduction> reduction = ReadReduction(proto);
    if (!reduction.ok()) {
      return Within(absl::StrCat("reductions[", reductions.size(), "]"), reduction.status());
    }
    reductions.push_back(*std::move(reduction));
  }
  return reductions;
}

}  // namespace tdreduce::codec
