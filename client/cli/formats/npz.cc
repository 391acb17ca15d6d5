#include "client/cli/formats/npz.h"

#include <zip.h>

#include <algorithm>
#include <deque>
#include <sstream>

#include "client/cli/formats/npy.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

constexpr std::string_view kExtension = ".npy";
// Deflate cannot do better: it spends at least two bits on a run of 258 bytes.
constexpr uint64_t kMaxExpansion = 1032;
// NumPy itself reads no header of over 10,000 bytes.
constexpr uint64_t kMaxHeaderBytes = 16 << 10;

struct Release {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* member) const { zip_fclose(member); }
  void operator()(zip_source_t* source) const { zip_source_free(source); }
};
using Archive = std::unique_ptr<zip_t, Release>;
using Member = std::unique_ptr<zip_file_t, Release>;
using Source = std::unique_ptr<zip_source_t, Release>;

absl::StatusOr<Archive> Open(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string problem = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive == nullptr) return Invalid("is truncated, or not a .npz archive: ", problem);
  zip_source_keep(source.get());  // The archive has taken one reference.
  return archive;
}

absl::StatusOr<Tensor> ReadMember(zip_t* archive, const zip_stat_t& stat, Detail detail,
                                  Storage& storage) {
  if (stat.comp_method != ZIP_CM_STORE && stat.comp_method != ZIP_CM_DEFLATE) {
    return Invalid("uses compression method ", stat.comp_method, "; expected stored or deflated");
  }
  if (stat.size / kMaxExpansion > stat.comp_size) {
    return Invalid("is damaged: ", stat.comp_size, " bytes cannot unpack to ", stat.size);
  }
  const Member member(zip_fopen_index(archive, stat.index, 0));
  if (member == nullptr) return Invalid("cannot be unpacked: ", zip_strerror(archive));
  const auto read = [&](char* bytes, uint64_t size) {
    // libzip verifies the checksum only on a read past the end.
    char extra = 0;
    if (zip_fread(member.get(), bytes, size) == static_cast<int64_t>(size) &&
        (size < stat.size || zip_fread(member.get(), &extra, 1) == 0)) {
      return absl::OkStatus();
    }
    const bool failed = zip_error_code_zip(zip_file_get_error(member.get())) != ZIP_ER_OK;
    return Invalid("is damaged: ", failed ? zip_file_strerror(member.get()) : "wrong size");
  };
  if (detail == Detail::kLayout) {
    std::string start(std::min<uint64_t>(stat.size, kMaxHeaderBytes), '\0');
    TDREDUCE_RETURN_IF_ERROR(read(start.data(), start.size()));
    return ReadNpyLayout(start, static_cast<int64_t>(stat.size));
  }
  TDREDUCE_ASSIGN_OR_RETURN(char* const bytes, storage.Allocate(stat.size));
  TDREDUCE_RETURN_IF_ERROR(read(bytes, stat.size));
  return ReadNpy({bytes, stat.size}, storage);
}

absl::Status AddMember(zip_t* archive, const std::string& name, std::string_view bytes) {
  zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  const int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0) {
    return Invalid("cannot add ", Quote(name), ": ", zip_strerror(archive));
  }
  return absl::OkStatus();
}

absl::Status Copy(const Source& source, std::ostream& out) {
  std::string block(size_t{1} << 20, '\0');
  int64_t count = zip_source_open(source.get());
  while (count >= 0 && (count = zip_source_read(source.get(), block.data(), block.size())) > 0) {
    out.write(block.data(), count);
  }
  if (count < 0) return absl::InternalError(zip_error_strerror(zip_source_error(source.get())));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorDict> ReadNpz(std::string_view bytes, const KeyFilter& wanted, Detail detail,
                                   Storage& storage) {
  const Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  TDREDUCE_ASSIGN_OR_RETURN(const Archive archive, Open(source, ZIP_RDONLY));
  TensorDict dict;
  // Members that overlap could unpack a small file to any size.
  uint64_t unclaimed = bytes.size();
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive.get(), index, 0, &stat) != 0) {
      return Invalid("is damaged: ", zip_strerror(archive.get()));
    }
    if (stat.comp_size > unclaimed) return Invalid("is damaged: its members outgrow the file");
    unclaimed -= stat.comp_size;

    std::string_view name = stat.name;
    if (name.ends_with('/')) continue;  // A folder.
    if (name.ends_with("/data.pkl")) {
      return Invalid("is a pickle from torch.save, which is never loaded; use .safetensors");
    }
    if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
    const KeyPath path = {std::string(name)};
    if (!wanted(path)) continue;
    absl::StatusOr<Tensor> tensor = ReadMember(archive.get(), stat, detail, storage);
    if (!tensor.ok()) return Within(FormatPath(path), tensor.status());
    dict.entries.push_back({path.front(), *std::move(tensor)});
  }
  return dict;
}

absl::Status WriteNpz(std::span<const NamedTensor> leaves, std::ostream& out) {
  TDREDUCE_RETURN_IF_ERROR(CheckDistinctNames(leaves));
  if (leaves.empty()) {  // libzip writes nothing where NumPy expects a bare end record.
    out << "PK\5\6" << std::string(18, '\0');
    return absl::OkStatus();
  }
  const Source source(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  TDREDUCE_ASSIGN_OR_RETURN(Archive archive, Open(source, ZIP_TRUNCATE));
  std::deque<std::ostringstream> members;  // libzip reads them when the archive is closed.
  for (const auto& [name, tensor] : leaves) {
    if (name.find('\0') != std::string::npos) {
      return Invalid(".npz cannot hold the key ", Quote(name));
    }
    WriteNpy(*tensor, members.emplace_back());
    TDREDUCE_RETURN_IF_ERROR(
        AddMember(archive.get(), name + std::string(kExtension), members.back().view()));
  }
  zip_t* const closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    return absl::InternalError(zip_strerror(closing));
  }
  return Copy(source, out);
}

}  // namespace tdreduce::cli
