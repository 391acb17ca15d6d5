// Between messages and the engine's types.
#include <deque>
#include <random>

#include "proto/codec/encode.h"
#include "proto/codec/reductions.h"
#include "proto/codec/slice_reader.h"
#include "proto/codec/values.h"
#include "tests/server/messages.h"

namespace tdreduce::codec {
namespace {

using testing::ElementsAre;

class ValuesTest : public testing::Test {
 protected:
  absl::StatusOr<Value> Read(const v1::Value& proto, bool elements_optional = false) {
    const auto allocate = [&](int64_t bytes) -> absl::StatusOr<std::byte*> {
      return blocks.emplace_back(bytes).data();
    };
    return ValueReader(payloads, allocate, elements_optional).Read(proto);
  }

  // A tensor under the key "k".
  absl::StatusOr<Tensor> ReadLeaf(const std::string& fields, std::string_view data = "",
                                  bool elements_optional = false) {
    auto proto =
        FromText<v1::Value>("dict { entries { key: 'k' value { tensor {" + fields + "}}}}");
    proto.mutable_dict()->mutable_entries(0)->mutable_value()->mutable_tensor()->set_data(
        payloads.Add(data));
    const absl::StatusOr<Value> value = Read(proto, elements_optional);
    if (!value.ok()) return value.status();
    return std::get<Tensor>(std::get<TensorDict>(*value).entries[0].value);
  }

  static std::string ElementsOf(const Tensor& tensor) {
    return {static_cast<const char*>(tensor.data), static_cast<size_t>(tensor.bytes())};
  }

  Payloads payloads;
  std::deque<std::vector<std::byte>> blocks;
};

TEST_F(ValuesTest, ListsBecomeElementsAndBackAgain) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"dtype: DTYPE_BOOL bool_values: [true, false]", BytesOf<uint8_t>({1, 0})},
      {"dtype: DTYPE_INT8 int_values: [-128, 127]", BytesOf<int8_t>({-128, 127})},
      {"dtype: DTYPE_INT64 int_values: [-9223372036854775808, 9007199254740993]",
       BytesOf<int64_t>({INT64_MIN, 9007199254740993})},
      {"dtype: DTYPE_UINT16 uint_values: [0, 65535]", BytesOf<uint16_t>({0, 65535})},
      {"dtype: DTYPE_UINT64 uint_values: [1, 18446744073709551615]",
       BytesOf<uint64_t>({1, UINT64_MAX})},
      {"dtype: DTYPE_FLOAT16 float_values: [1.5, -inf]", BytesOf<uint16_t>({0x3E00, 0xFC00})},
      {"dtype: DTYPE_BFLOAT16 float_values: [1.5, -2]", BytesOf<uint16_t>({0x3FC0, 0xC000})},
      {"dtype: DTYPE_FLOAT32 float_values: [0.25, -0.0]", BytesOf<float>({0.25F, -0.0F})},
      {"dtype: DTYPE_FLOAT64 float_values: [0.1, 1e300]", BytesOf<double>({0.1, 1e300})},
  };
  for (const auto& [fields, elements] : cases) {
    const auto proto = FromText<v1::Value>("tensor { shape: 2 " + fields + "}");
    const Value value = Read(proto).value();
    EXPECT_EQ(ElementsOf(std::get<Tensor>(value)), elements) << fields;
    v1::Value written;
    WriteValue(value, Form::kLists, written, payloads);
    EXPECT_EQ(written.SerializeAsString(), proto.SerializeAsString()) << fields;
  }
}

TEST_F(ValuesTest, BytesAreViewedNotCopied) {
  const std::string data = "12345678";
  const Tensor tensor = ReadLeaf("dtype: DTYPE_INT16 shape: [2, 2]", data).value();
  EXPECT_EQ(tensor.data, data.data());
  EXPECT_THAT(tensor.shape, ElementsAre(2, 2));
}

TEST_F(ValuesTest, ElementsMayBeLeftOutOnlyWhenAllowedOrWhenThereAreNone) {
  EXPECT_EQ(ReadLeaf("dtype: DTYPE_INT16 shape: 9", "", true).value().data, nullptr);
  EXPECT_NE(ReadLeaf("dtype: DTYPE_INT16 shape: [9, 0]").value().data, nullptr);
  EXPECT_THAT(ReadLeaf("dtype: DTYPE_INT16 shape: 9").status(), IsInvalid("data has 0"));
  EXPECT_THAT(ReadLeaf("dtype: DTYPE_INT16 shape: 9", "x", true).status(), IsInvalid("data has 1"));
}

TEST_F(ValuesTest, BadTensorsAreRefusedByKey) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"shape: 1", "the dtype is not set"},
      {"dtype: DTYPE_INT8 shape: -1", "shape [-1] has a negative size"},
      {"dtype: DTYPE_INT8 shape: [4294967296, 4294967296]", "the product of the dims"},
      {"dtype: DTYPE_INT8 shape: 2 int_values: 1",
       "shape [2] needs 2 elements, but int_values has 1"},
      {"dtype: DTYPE_INT8 shape: 2 int_values: [0, 128]",
       "int_values[1] is 128, which does not fit"},
      {"dtype: DTYPE_INT16 int_values: -32769", "int_values[0] is -32769"},
      {"dtype: DTYPE_UINT32 uint_values: 4294967296", "uint_values[0] is 4294967296"},
      {"dtype: DTYPE_FLOAT32 int_values: 1", "dtype float32 takes its elements in data or float_"},
      {"dtype: DTYPE_BOOL bool_values: true int_values: 1", "dtype bool takes"},
  };
  for (const auto& [fields, error] : cases) {
    EXPECT_THAT(ReadLeaf(fields).status(), IsInvalid("key \"k\": " + error));
  }
  EXPECT_THAT(ReadLeaf("dtype: DTYPE_INT8 int_values: 1", "x").status(), IsInvalid("both"));
  EXPECT_THAT(Read(FromText<v1::Value>("dict { entries { key: 'k' } }")).status(),
              IsInvalid("key \"k\": has no value"));
}

TEST_F(ValuesTest, DictsKeepTheirOrderAndNames) {
  const auto proto = FromText<v1::Value>(R"(dict {
      batch_size: [1, 0] dim_names: ["", "t"]
      entries { key: "z" value { dict { batch_size: [1, 0, 5] } } }
      entries { key: "" value { tensor { dtype: DTYPE_BOOL shape: [1, 0] } } } })");
  v1::Value written;
  WriteValue(Read(proto).value(), Form::kBytes, written, payloads);
  EXPECT_EQ(written.SerializeAsString(), proto.SerializeAsString());
}

TEST_F(ValuesTest, TheCostOfWritingIsACloseUpperBound) {
  std::mt19937 random(4);
  std::vector<uint64_t> elements(3000);
  for (uint64_t& element : elements) element = uint64_t{random()} << 32 | random();
  for (const DType dtype : kAllDTypes) {
    for (const Form form : {Form::kBytes, Form::kLists}) {
      const Tensor tensor{dtype, {3, 1000}, elements.data()};
      const Value value = TensorDict{{3}, {"batch"}, {{"a", tensor}, {"b", tensor}}};
      Envelope<v1::Value> envelope;
      WriteValue(value, form, envelope.message, envelope.payloads);
      const int64_t actual = TotalBytes(Encode(envelope).value().slices);
      const int64_t bound = CostOfWriting(value, form, true).wire_bytes;
      EXPECT_GE(bound, actual) << DTypeName(dtype);
      EXPECT_LE(bound, 1.5 * actual) << DTypeName(dtype);
    }
  }
}

TEST(ReductionsTest, EveryFieldSurvivesARoundTrip) {
  const v1::ReduceRequest request = FromText(R"(
      reductions { name: "n" op: OP_NORM axes { leaf_dims { values: [-1, 2] } } keepdim: true
                   across_leaves: true select { keys: ["a", "b"] } exclude { keys: "c" }
                   key_prefix: "<" key_suffix: ">" skip_nan: true output_dtype: DTYPE_FLOAT16
                   correction: 0 p: 3 q: 0 quantiles: [1, 0.25] interpolation: INTERPOLATION_NEAREST
                   group_depth: 2 group_separator: "." fill_value: -1 ignore_weights: true
                   mask_layout: OPERAND_LAYOUT_FIRST_DIMS
                   weights_layout: OPERAND_LAYOUT_REDUCED_DIMS approx: true bias: false fisher: false
                   bins: 3 range { low: -1 high: 2 } edges: [0, 0.5] k: 2 largest: false
                   reverse: true discount: 0 }
      reductions { op: OP_SUM axes { dims { values: 0 } } keepdim: true
                   int_fill_value: -9007199254740993 }
      reductions { op: OP_ANY axes { names { values: "t" } } skip_nan: true
                   uint_fill_value: 18446744073709551615 }
      reductions { op: OP_COUNT axes { scope: SCOPE_FEATURE } })");
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::Reduction::GetReflection()->ListFields(request.reductions(0), &fields);
  // The two integer fill values stand in the place of the double.
  ASSERT_EQ(fields.size() + 2, v1::Reduction::descriptor()->field_count())
      << "add the new field above";

  const std::vector<Reduction> reductions = ReadReductions(request.reductions()).value();
  EXPECT_THAT(std::get<LeafDims>(reductions[0].axes).values, ElementsAre(-1, 2));
  EXPECT_THAT(reductions[0].select, ElementsAre(ElementsAre("a", "b")));
  EXPECT_EQ(reductions[0].correction, 0.0);
  EXPECT_EQ(reductions[1].correction, std::nullopt);
  v1::ReduceRequest written;
  for (const Reduction& reduction : reductions)
    WriteReduction(reduction, *written.add_reductions());
  EXPECT_EQ(written.SerializeAsString(), request.SerializeAsString());
}

TEST(ReductionsTest, AFillValueIsAnOptionalDoubleThatKeepsIntegers) {
  Reduction reduction{.fill_value = INT64_MAX};
  const Reduction copy = reduction;
  EXPECT_TRUE(copy.fill_value.is_rounded());
  EXPECT_EQ(copy.fill_value.bits(), INT64_MAX);
  EXPECT_FALSE(copy.fill_value == FillValue(0x1p63));

  std::optional<double>& plain = reduction.fill_value;
  plain = -2;
  EXPECT_TRUE(reduction.fill_value == -2.0 && reduction.fill_value == plain);
  EXPECT_EQ(static_cast<int64_t>(reduction.fill_value.bits()), -2);
  reduction.fill_value = std::optional(0.5);
  EXPECT_FALSE(reduction.fill_value.is_integer());
  reduction.fill_value = {};
  EXPECT_TRUE(reduction.fill_value == std::nullopt);

  const v1::ReduceRequest both =
      FromText("reductions { op: OP_SUM fill_value: 1 int_fill_value: 1 }");
  EXPECT_THAT(ReadReductions(both.reductions()).status(), IsInvalid("as a double and as"));
}

TEST(ReductionsTest, UnsetAxesMeanAllAndTheOpIsRequired) {
  const auto read = [](const std::string& text) {
    return ReadReductions(FromText(text).reductions());
  };
  EXPECT_EQ(std::get<Scope>(read("reductions { op: OP_SUM }").value()[0].axes), Scope::kAll);
  EXPECT_THAT(read("reductions { op: OP_SUM } reductions {}").status(),
              IsInvalid("reductions[1]: the op is not set"));
}

}  // namespace
}  // namespace tdreduce::codec
