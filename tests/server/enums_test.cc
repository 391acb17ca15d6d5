// The engine's tables against the wire's enums, number by number.
#include "proto/codec/enums.h"

#include "absl/strings/ascii.h"
#include "gtest/gtest.h"

namespace tdreduce::codec {
namespace {

TEST(Enums, OpsHaveTheWiresNumbers) {
  for (const Op op : kAllOps) {
    EXPECT_EQ(v1::Op_Name(ToProto(op)), "OP_" + absl::AsciiStrToUpper(OpName(op)));
  }
}

TEST(Enums, DTypesHaveTheWiresNumbers) {
  for (const DType dtype : kAllDTypes) {
    EXPECT_EQ(v1::Dtype_Name(ToProto(dtype)), "DTYPE_" + absl::AsciiStrToUpper(DTypeName(dtype)));
  }
}

}  // namespace
}  // namespace tdreduce::codec
