// The decoder and the encoder against the generated parser and serializer.
#include <deque>
#include <random>

#include "absl/strings/escaping.h"
#include "proto/codec/decode.h"
#include "proto/codec/encode.h"
#include "tests/server/messages.h"

namespace tdreduce::codec {
namespace {

// Applies `change` to the `data` of every tensor.
void ChangeData(v1::Value& value, const std::function<std::string(const std::string&)>& change) {
  if (value.has_tensor()) value.mutable_tensor()->set_data(change(value.tensor().data()));
  if (!value.has_dict()) return;
  for (v1::Entry& entry : *value.mutable_dict()->mutable_entries()) {
    if (entry.has_value()) ChangeData(*entry.mutable_value(), change);
  }
}

// Decodes the bytes in slices of `step`, and puts the payloads back into the message.
absl::StatusOr<v1::ReduceRequest> DecodeWhole(std::string_view bytes, const WireRules& rules = {},
                                              size_t step = 1 << 20) {
  std::vector<std::string_view> slices;
  for (size_t at = 0; at < bytes.size(); at += step) {
    slices.insert(slices.end(), {bytes.substr(at, step), {}});
  }
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> block;
  const auto allocate = [&](int64_t size) -> absl::StatusOr<std::byte*> {
    block.resize(size / 64);
    return reinterpret_cast<std::byte*>(block.data());
  };
  Envelope<v1::ReduceRequest> envelope;
  TDREDUCE_RETURN_IF_ERROR(Decode(slices, rules, allocate, envelope));
  const auto to_payload = [&](const std::string& ticket) {
    const std::string_view payload = envelope.payloads.Find(ticket);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(payload.data()) % 64, 0);
    return std::string(payload);
  };
  v1::ReduceRequest& request = envelope.message;
  if (request.has_input()) ChangeData(*request.mutable_input(), to_payload);
  if (request.has_mask()) ChangeData(*request.mutable_mask(), to_payload);
  if (request.has_weights()) ChangeData(*request.mutable_weights(), to_payload);
  return request;
}

absl::Status Refusal(const std::string& bytes, const WireRules& rules = {}) {
  return DecodeWhole(bytes, rules).status();
}

void FillValue(std::mt19937& random, int depth, std::span<const int> sizes, v1::Value& value) {
  if (depth > 0 && random() % 3 != 0) {
    v1::TensorDict& dict = *value.mutable_dict();
    for (auto n = random() % 3; n > 0; --n) dict.add_batch_size(random() % 300);
    if (random() % 2 == 0) dict.add_dim_names("tíme");
    for (auto n = random() % 4; n > 0; --n) {
      v1::Entry& entry = *dict.add_entries();
      entry.set_key(std::string(random() % 4, 'k'));
      FillValue(random, depth - 1, sizes, *entry.mutable_value());
    }
    return;
  }
  v1::Tensor& tensor = *value.mutable_tensor();
  tensor.set_dtype(static_cast<v1::Dtype>(random() % v1::Dtype_ARRAYSIZE));
  for (auto n = random() % 3; n > 0; --n) tensor.add_shape(static_cast<int32_t>(random()));
  for (auto n = random() % 3; n > 0; --n) tensor.add_float_values(random() / 7.0);
  for (auto n = random() % 3; n > 0; --n) tensor.add_int_values(static_cast<int32_t>(random()));
  std::string& data = *tensor.mutable_data();
  data.resize(sizes[random() % sizes.size()]);
  for (char& byte : data) byte = static_cast<char>(random());
}

v1::ReduceRequest RandomRequest(std::mt19937& random, std::span<const int> payload_sizes) {
  v1::ReduceRequest request = FromText(R"(
      reductions { op: OP_VAR axes { dims { values: [0, -1] } } correction: 0 select { keys: "k" } }
      reductions { name: "n" op: OP_NORM axes { scope: SCOPE_BATCH } keepdim: true }
      options { encoding: ENCODING_LISTS })");
  FillValue(random, 3, payload_sizes, *request.mutable_input());
  return request;
}

// Around the sizes at which a length prefix grows, and at which payloads stop being copied.
constexpr std::array kEdgeSizes = {0, 1, 4, 64, 110, 127, 128, 16370, 16383, 16384, 20000};

TEST(DecodeTest, GivesBackRandomRequestsHoweverTheyAreSliced) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const std::string bytes = RandomRequest(random, kEdgeSizes).SerializeAsString();
    const auto decoded = DecodeWhole(bytes, {}, round % 10 == 0 ? 1 : 1 + random() % 500);
    ASSERT_TRUE(decoded.ok()) << decoded.status();
    ASSERT_TRUE(decoded->SerializeAsString() == bytes) << "round " << round;
  }
}

std::string Mutated(std::mt19937& random, std::string bytes) {
  for (auto n = 1 + random() % 2; n > 0 && !bytes.empty(); --n) {
    const size_t at = random() % bytes.size();
    // clang-format off
    switch (random() % 6) {
      case 0: bytes.resize(at); break;
      case 1: bytes.erase(at, 1); break;
      case 2: bytes.insert(at, bytes.substr(random() % bytes.size(), random() % 12)); break;
      case 3: bytes[at] = static_cast<char>(random()); break;
      default: bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
    }
    // clang-format on
  }
  return bytes;
}

TEST(DecodeTest, AgreesWithTheGeneratedParserOnDamagedRequestsOrRefuses) {
  std::mt19937 random(2);
  int accepted = 0;
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    const std::string bytes =
        Mutated(random, RandomRequest(random, std::array{0, 3, 9}).SerializeAsString());
    const auto ours = DecodeWhole(bytes, {.allow_unknown = round % 2 == 0}, 1 + random() % 40);
    ++(ours.ok() ? accepted : refused);
    if (!ours.ok()) {
      ASSERT_TRUE(absl::IsInvalidArgument(ours.status())) << ours.status();
      continue;
    }
    v1::ReduceRequest theirs;
    ASSERT_TRUE(theirs.ParseFromString(bytes)) << absl::CHexEscape(bytes);
    ASSERT_EQ(ours->SerializeAsString(), theirs.SerializeAsString()) << absl::CHexEscape(bytes);
  }
  EXPECT_GT(accepted, 2000);
  EXPECT_GT(refused, 2000);
}

TEST(DecodeTest, AcceptsAnyFieldOrderUnpackedListsAndPaddedLengths) {
  const std::string tensor = Varint(3 << 3 | 2) + std::string("\x83\x80\x00", 3) + "abc" +
                             NumberField(2, 1) + NumberField(1, v1::DTYPE_UINT8) +
                             BytesField(2, "\x03\x01") + NumberField(2, 1);
  const std::string entry = BytesField(2, BytesField(1, tensor)) + BytesField(1, "late");
  const auto decoded = DecodeWhole(BytesField(2, NumberField(2, v1::OP_SUM)) +
                                   BytesField(1, BytesField(2, BytesField(3, entry))));
  ASSERT_TRUE(decoded.ok()) << decoded.status();
  EXPECT_EQ(decoded->SerializeAsString(), FromText(R"(
      input { dict { entries {
        key: "late" value { tensor { dtype: DTYPE_UINT8 shape: [1, 3, 1, 1] data: "abc" } } } } }
      reductions { op: OP_SUM })")
                                              .SerializeAsString());
}

TEST(DecodeTest, NamesWhereAFaultLies) {
  const auto in_tensor = [](const std::string& fields) {
    return BytesField(1, InDict("obs", InDict("a\nb", BytesField(1, fields))));
  };
  const std::string where = R"(input, key "obs"."a\nb": )";
  EXPECT_THAT(Refusal(in_tensor(NumberField(99, 1))),
              IsInvalid(where + "unknown field 99 in Tensor"));
  EXPECT_THAT(Refusal(in_tensor(NumberField(1, 99))),
              IsInvalid(where + "Tensor.dtype has the unknown value 99"));
  EXPECT_THAT(Refusal(in_tensor(NumberField(1, (uint64_t{1} << 32) + 1))),
              IsInvalid("unknown value"));
  EXPECT_THAT(Refusal(in_tensor(BytesField(3, "a") + BytesField(3, "b"))),
              IsInvalid(where + "Tensor.data is given twice"));
  EXPECT_THAT(Refusal(in_tensor(NumberField(3, 1))), IsInvalid("Tensor.data has wire type 0"));
  EXPECT_THAT(Refusal(in_tensor(Varint(2 << 3 | 3) + Varint(2 << 3 | 4))),
              IsInvalid("wire type 3"));
  EXPECT_THAT(Refusal(in_tensor(BytesField(4, "7 bytes"))), IsInvalid("not a well-formed"));
  EXPECT_THAT(Refusal(in_tensor(Varint(3 << 3 | 2) + Varint(uint64_t{1} << 40))),
              IsInvalid("cut short"));
  EXPECT_THAT(Refusal(BytesField(1, InDict("\xFF", ""))),
              IsInvalid("(entry 0)\": Entry.key is not valid UTF-8"));
  EXPECT_THAT(Refusal(BytesField(1, BytesField(1, "") + BytesField(2, ""))), IsInvalid("oneof"));
  EXPECT_THAT(Refusal(BytesField(2, "") + BytesField(2, BytesField(3, NumberField(9, 1)))),
              IsInvalid("reductions[1].axes: unknown field 9 in Axes"));
}

TEST(DecodeTest, RepliesMayHoldWhatWeDoNotKnow) {
  const std::string bytes = BytesField(2, NumberField(2, 99) + BytesField(50, "new"));
  EXPECT_TRUE(Refusal(bytes, {.allow_unknown = true}).ok());
}

TEST(DecodeTest, EnforcesEachLimitExactly) {
  const WireRules rules = {.max_entries = 3, .max_reductions = 2, .max_text_bytes = 4};
  const auto entries = [](int n) {
    return BytesField(1, BytesField(2, Repeated(BytesField(3, ""), n)));
  };
  EXPECT_TRUE(Refusal(entries(3) + Repeated(BytesField(2, BytesField(1, "four")), 2), rules).ok());
  EXPECT_THAT(Refusal(entries(4), rules), IsTooLarge("limit of 3 entries"));
  EXPECT_THAT(Refusal(Repeated(BytesField(2, ""), 3), rules), IsTooLarge("limit of 2 reductions"));
  EXPECT_THAT(Refusal(BytesField(1, InDict("fives", "")), rules),
              IsTooLarge("Entry.key has 5 bytes"));

  std::string value = BytesField(1, BytesField(3, "x"));
  for (int level = 0; level < 32; ++level) value = InDict("k", value);
  EXPECT_TRUE(Refusal(BytesField(1, value)).ok());
  EXPECT_THAT(Refusal(BytesField(1, InDict("k", value))), IsTooLarge("32 levels"));
}

TEST(DecodeTest, CountsEntriesForEachValueAndQuantilesForEachReduction) {
  const WireRules rules = {.max_entries = 1, .max_quantiles = 2};
  const std::string one_entry = BytesField(2, BytesField(3, ""));
  EXPECT_TRUE(Refusal(BytesField(1, one_entry) + BytesField(4, one_entry), rules).ok());

  const std::string packed = BytesField(15, BytesOf<double>({0, 1}));
  const std::string unpacked = Varint(15 << 3 | 1) + BytesOf<double>({1});
  EXPECT_TRUE(Refusal(BytesField(2, packed) + BytesField(2, unpacked + unpacked), rules).ok());
  for (const std::string& lists : {packed + unpacked, unpacked + packed}) {
    EXPECT_THAT(Refusal(BytesField(2, lists), rules),
                IsTooLarge("reductions[0]: over the limit of 2 quantiles"));
  }
}

TEST(DecodeTest, CopiesEachRangeOfTheBlockByItself) {
  std::string bytes;
  std::string expected;  // Dots are where nothing may be written.
  for (const std::string& payload :
       {std::string("first"), std::string(), Repeated("0123456", 20)}) {
    bytes += BytesField(3, BytesField(2, BytesField(1, BytesField(3, payload))));
    expected += payload + std::string(-payload.size() % 64, '.');
  }
  bytes = BytesField(1, BytesField(2, bytes));
  std::vector<std::string_view> slices;
  for (size_t at = 0; at < bytes.size(); at += 11) {
    slices.insert(slices.end(), {std::string_view(bytes).substr(at, 11), {}});
  }
  const Decoder decoder = Decoder::Scan(slices, *v1::ReduceRequest::descriptor(), {}).value();
  ASSERT_EQ(decoder.block_bytes(), expected.size());
  for (int64_t begin = 0; begin <= decoder.block_bytes(); ++begin) {
    for (int64_t end = begin; end <= decoder.block_bytes(); end += 13) {
      std::string block(expected.size(), '.');
      std::string wanted = block;
      wanted.replace(begin, end - begin, expected, begin, end - begin);
      decoder.CopyPayloads(reinterpret_cast<std::byte*>(block.data()), begin, end);
      ASSERT_EQ(block, wanted) << begin << " to " << end;
    }
  }
}

TEST(DecodeTest, CopiesAPayloadThatIsLargerThanTheCache) {
  const std::string payload = Repeated(Repeated("0123456", 1000), 5000);
  const std::string bytes = BytesField(1, BytesField(1, BytesField(3, payload)));
  EXPECT_TRUE(DecodeWhole(bytes, {}, 65537).value().input().tensor().data() == payload);
}

TEST(DecodeTest, ForeseesWhatParsingTakes) {
  constexpr int kCount = 70000;
  const std::string leaf =
      BytesField(1, NumberField(1, 6) + NumberField(2, 1) + BytesField(3, "x"));
  const auto in_dict = [](const std::string& fields) {
    return BytesField(1, BytesField(2, fields));
  };
  for (const std::string& bytes : {
           Repeated(BytesField(2, ""), kCount),
           BytesField(2, Repeated(BytesField(6, BytesField(1, "")), kCount)),
           in_dict(BytesField(1, std::string(kCount, '\1'))),
           in_dict(Repeated(BytesField(2, ""), kCount)),
           in_dict(Repeated(BytesField(3, BytesField(1, "key") + BytesField(2, leaf)), kCount)),
       }) {
    const std::string_view slice = bytes;
    const Decoder decoder =
        Decoder::Scan({&slice, 1}, *v1::ReduceRequest::descriptor(), {}).value();
    std::vector<std::byte> block(decoder.block_bytes());
    Envelope<v1::ReduceRequest> envelope;
    ASSERT_TRUE(decoder.Parse(block.data(), envelope.message, envelope.payloads).ok());
    EXPECT_GE(decoder.overhead_bytes(), envelope.arena.SpaceAllocated());
    EXPECT_LE(decoder.overhead_bytes(), 5 * envelope.arena.SpaceAllocated());
  }
}

TEST(EncodeTest, WritesWhatTheGeneratedSerializerDoesWithoutCopyingLargePayloads) {
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    v1::ReduceRequest request = RandomRequest(random, kEdgeSizes);
    const std::string expected = request.SerializeAsString();
    std::deque<std::string> owned;
    Payloads payloads;
    ChangeData(*request.mutable_input(),
               [&](const std::string& data) { return payloads.Add(owned.emplace_back(data)); });

    const Encoded encoded = Encode(request, payloads).value();
    std::string joined;
    for (const std::string_view slice : encoded.slices) joined += slice;
    ASSERT_TRUE(joined == expected) << "round " << round;
    for (const std::string& payload : owned) {
      const auto refers = [&](std::string_view slice) { return slice.data() == payload.data(); };
      EXPECT_EQ(std::ranges::any_of(encoded.slices, refers), payload.size() >= 16384);
    }
  }
}

TEST(EncodeTest, RefusesMoreThanProtobufCanRead) {
  const std::string payload(16 << 20, 'x');
  Envelope<v1::ReduceResponse> envelope;
  for (int i = 0; i < 128; ++i) {
    envelope.message.add_results()->mutable_value()->mutable_tensor()->set_data(
        envelope.payloads.Add(payload));
  }
  EXPECT_THAT(Encode(envelope).status(), IsTooLarge("Protobuf's limit"));
}

}  // namespace
}  // namespace tdreduce::codec
