#include "tests/formats/samples.h"

#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/formats/binary/npy.h"
#include "engine/formats/binary/zip_source.h"
#include "engine/formats/json.h"

namespace tdreduce::formats {
namespace {

constexpr char kElements[] = "Six floats of four bytes";
constexpr char kTensorMeta[] = R"({"shape": [3, 2], "dtype": "torch.float32", "is_nested": false})";
constexpr char kDictMeta[] =
    R"("shape": [3], "_type": "<class 'tensordict._td.TensorDict'>", "_names": ["time"])";

std::string WithLength(const std::string& text, bool is_after) {
  const uint64_t size = text.size();
  const std::string length(reinterpret_cast<const char*>(&size), sizeof(size));
  return is_after ? text + length : length + text;
}

class Samples {
 public:
  explicit Samples(int64_t count) : count_(count) {}

  // Joins count_ copies of the text. In each, # becomes its number, and $A and $B the offsets at
  // which its 24 bytes of elements begin and end.
  std::string Repeat(const std::string& text, const char* separator = ",") const {
    std::string all;
    for (int64_t i = 0; i < count_; ++i) {
      absl::StrAppend(&all, i > 0 ? separator : "",
                      absl::StrReplaceAll(text, {{"#", absl::StrCat(i)},
                                                 {"$A", absl::StrCat(24 * i)},
                                                 {"$B", absl::StrCat(24 * i + 24)}}));
    }
    return all;
  }

  void AddEach(const std::string& path, const std::string& bytes, FileMap& files) const {
    for (int64_t i = 0; i < count_; ++i) {
      files[absl::StrReplaceAll(path, {{"#", absl::StrCat(i)}})] = bytes;
    }
  }

  std::string Safetensors(const std::string& prefix, const std::string& metadata) const {
    const std::string record = R"(#":{"dtype":"F32","shape":[3,2],"data_offsets":[$A,$B]})";
    return WithLength(
               R"({"__metadata__":{)" + metadata + "}," + Repeat('"' + prefix + record) + "}",
               /*is_after=*/false) +
           Repeat(kElements, "");
  }

  std::string BatchedSafetensors() const {
    const std::string level = R"({"batch_size": [3], "names": ["time"], "keys": {)";
    return Safetensors(
        "next.k",
        R"("tensordict":)" + JsonString(R"({"version": 1, "root": )" + level +
                                        R"("note": {"non_tensor": 1}, "next": {"td": )" + level +
                                        Repeat(R"("k#": {"tensor": "next.k#"})") + "}}}}}}"));
  }

  FileMap Memmap(const std::string& folder) const {
    FileMap files = {
        {folder + "meta.json",
         absl::StrCat(R"({"a b": {"type": "TensorDict"}, "note": {"type": "NonTensorData"}, )",
                      kDictMeta, "}")},
        {folder + "note/meta.json", R"({"_type": "<class 'tensordict.NonTensorData'>"})"},
        {folder + "a%20b/meta.json", R"({"_type": "<class 'Mine'>"})"},
        {folder + "a%20b/_tensordict/meta.json",
         absl::StrCat("{", Repeat(absl::StrCat(R"("k#": )", kTensorMeta)), ",", kDictMeta, "}")}};
    AddEach(folder + "a%20b/_tensordict/k#.memmap", kElements, files);
    return files;
  }

  FileMap LazyStack() const {
    FileMap files = {{"data/meta.json", R"({"_type": "<class 'Lazy'>", "stack_dim": 1})"}};
    AddEach("data/#/meta.json", absl::StrCat(R"({"k": )", kTensorMeta, ",", kDictMeta, "}"), files);
    AddEach("data/#/k.memmap", kElements, files);
    return files;
  }

  FileMap ReplayBuffer() const {
    FileMap files = Memmap("data/storage/");
    files["data/storage/storage_metadata.json"] = R"({"is_pytree": false, "len": 2})";
    return files;
  }

  FileMap PytreeBuffer() const {
    FileMap files = {{"data/storage/storage_metadata.json",
                      R"({"is_pytree": true, "len": 2, "metadata": {)" +
                          Repeat(absl::StrCat(R"("a.k#": )", kTensorMeta)) + "}}"},
                     {"data/writer/metadata.json", R"({"cursor": 1, "write_count": 1})"}};
    AddEach("data/storage/a/k#.memmap", kElements, files);
    return files;
  }

  std::string Consolidated() const {
    const std::string leaves = Repeat(R"("k#": ["torch.float32", [3, 2], $A, $B, 0])");
    return Repeat(kElements, "") +
           WithLength(R"({"cls": "Lazy", "cls_metadata": {"stack_dim": 0}, "0": {"leaves": {)" +
                          leaves +
                          R"(}, "non_tensors": {"a": 1}, "cls_metadata": {"batch_size": [3]}}})",
                      /*is_after=*/true);
  }

  FileMap Checkpoint(const std::string& folder, bool has_index) const {
    FileMap files = {{folder + "m-1-of-2.safetensors", Safetensors("a", R"("format":"pt")")},
                     {folder + "m-2-of-2.safetensors", Safetensors("b", Repeat(R"("#":"")"))},
                     {"data/refs/main", "abc"}};
    if (has_index) {
      files["data/snapshots/old/config.json"] = "{}";
      files[folder + "model.safetensors.index.json"] =
          R"({"weight_map": {)" +
          Repeat(R"("a#": "m-1-of-2.safetensors", "b#": "m-2-of-2.safetensors")") + "}}";
    }
    return files;
  }

  std::string Npz(bool deflates) const {
    FileMap members = {{"README", "no array"}};
    AddEach("k#.npy", AsNpy({DType::kUInt8, {3, 8}, kElements})->Text().value(), members);
    return Zipped(members, deflates);
  }

 private:
  const int64_t count_;
};

}  // namespace

std::string Zipped(const FileMap& files, bool deflates) {
  std::ostringstream out;
  zip_t* const archive = OpenZip(NewZipSource(BytesAt({}), &out), ZIP_TRUNCATE)->release();
  for (const auto& [path, bytes] : files) {
    const int64_t index = zip_file_add(archive, path.c_str(), NewZipSource(BytesAt(bytes)), 0);
    zip_set_file_compression(archive, index, deflates ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 1);
  }
  if (zip_close(archive) != 0) std::abort();
  return out.str();
}

std::map<std::string, FileMap> SampleFiles(int64_t count) {
  const Samples samples(count);
  const auto one = [](const std::string& bytes) { return FileMap{{"data", bytes}}; };
  const auto repeat = [&](const char* text) { return samples.Repeat(text); };
  return {
      {"safetensors", one(samples.Safetensors("k", ""))},
      {"batched_safetensors", one(samples.BatchedSafetensors())},
      {"checkpoint", samples.Checkpoint("data/", /*has_index=*/false)},
      {"cached_checkpoint", samples.Checkpoint("data/snapshots/abc/", /*has_index=*/true)},
      {"npz", one(samples.Npz(/*deflates=*/false))},
      {"memmap", samples.Memmap("data/")},
      {"archive", one(Zipped(samples.Memmap(""), /*deflates=*/false))},
      {"lazy_stack", samples.LazyStack()},
      {"replay_buffer", samples.ReplayBuffer()},
      {"pytree_buffer", samples.PytreeBuffer()},
      {"consolidated", one(samples.Consolidated())},
      {"json_numbers", one("[" + repeat("[0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]") + "]")},
      {"json_keys", one(R"({"a":{"b":{"c":{)" + repeat(R"("k#":0,"t#":"")") + "}}}}")},
      {"json_lines", one(samples.Repeat(R"({"a":#,"b":{"c":[1.5,null]},"t":"#"})", "\n"))},
      {"json_columns",
       one(R"({"a":{)" + repeat(R"("#":1)") + R"(},"b":{)" + repeat(R"("#":2)") + "}}")},
      {"json_split", one(R"({"columns":["a",["b",1.5]],"index":[)" + repeat("#") + R"(],"data":[)" +
                         repeat("[1,[2]]") + "]}")},
      {"json_table",
       one(R"({"schema":{"fields":[{"name":"i"},{"name":"a"}],"primaryKey":["i"]},"data":[)" +
           repeat(R"({"i":#,"a":1})") + "]}")},
  };
}

}  // namespace tdreduce::formats
