#include "engine/formats/binary/npz.h"

#include <zip.h>

#include <algorithm>

#include "engine/formats/binary/npy.h"
#include "engine/formats/binary/zip_source.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

constexpr std::string_view kExtension = ".npy";
// Deflate cannot do better: it spends at least two bits on a run of 258 bytes.
constexpr uint64_t kMaxExpansion = 1032;
constexpr int64_t kBlockBytes = 1 << 20;

struct Release {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* member) const { zip_fclose(member); }
  void operator()(zip_source_t* source) const { zip_source_free(source); }
};
using Archive = std::unique_ptr<zip_t, Release>;

absl::StatusOr<Archive> OpenArchive(zip_source_t* created, int flags) {
  const std::unique_ptr<zip_source_t, Release> source(created);
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string problem = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive == nullptr) return Invalid("is truncated, or not a .npz archive: ", problem);
  zip_source_keep(source.get());  // The archive has taken one reference.
  return archive;
}

// The unpacked bytes of a member. The read that reaches their end verifies the checksum.
class Member final : public Bytes {
 public:
  Member(std::shared_ptr<zip_t> archive, const zip_stat_t& stat)
      : Bytes(static_cast<int64_t>(stat.size)),
        archive_(std::move(archive)),
        index_(stat.index),
        stored_(stat.comp_method == ZIP_CM_STORE) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    // Deflated bytes can only be unpacked from their start. So once they are read out of order,
    // they are unpacked one last time, into a temporary file and as far as they are needed.
    constexpr int64_t kQuickToUnpackBytes = 64 << 10;
    const bool in_order = position_ == 0 || offset == position_;
    if (copy_ == nullptr && !in_order && !stored_ && size_ > kQuickToUnpackBytes) {
      TDREDUCE_RETURN_IF_ERROR(GoTo(0));
      TDREDUCE_ASSIGN_OR_RETURN(copy_, TemporaryCopy::Make(size_));
    }
    if (copy_ != nullptr) {
      TDREDUCE_RETURN_IF_ERROR(CopyUpTo(offset + count));
      return copy_->Read(offset, count, out);
    }
    TDREDUCE_RETURN_IF_ERROR(GoTo(offset));
    return Next(count, out);
  }

 private:
  absl::Status GoTo(int64_t offset) {
    // Once libzip has been made to seek, it verifies nothing.
    if (stored_ && !verified_ && offset < position_) TDREDUCE_RETURN_IF_ERROR(GoTo(size_));
    const bool seeks = stored_ && verified_;
    if (file_ == nullptr || (offset < position_ && !seeks)) {
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      if (file_ == nullptr) return Invalid("cannot be unpacked: ", zip_strerror(archive_.get()));
      position_ = 0;
    }
    if (seeks && offset != position_) {
      position_ = offset;
      return zip_fseek(file_.get(), offset, SEEK_SET) == 0 ? absl::OkStatus() : Damage();
    }
    std::string skipped(std::min(offset - position_, kBlockBytes), '\0');
    while (position_ < offset) {
      TDREDUCE_RETURN_IF_ERROR(Next(std::min(offset - position_, kBlockBytes), skipped.data()));
    }
    return absl::OkStatus();
  }

  absl::Status Next(int64_t count, char* out) {
    if (zip_fread(file_.get(), out, count) != count) return Damage();
    position_ += count;
    if (position_ < size_) return absl::OkStatus();
    // libzip verifies the checksum only on a read past the end.
    if (char extra = 0; !verified_ && zip_fread(file_.get(), &extra, 1) != 0) return Damage();
    verified_ = true;
    file_.reset();
    return absl::OkStatus();
  }

  absl::Status CopyUpTo(int64_t end) {
    for (std::string block; position_ < end;) {
      block.resize(std::min(size_ - position_, kBlockBytes));
      TDREDUCE_RETURN_IF_ERROR(Next(std::ssize(block), block.data()));
      TDREDUCE_RETURN_IF_ERROR(copy_->Write(position_ - std::ssize(block), block));
    }
    return absl::OkStatus();
  }

  absl::Status Damage() const {
    const bool failed = zip_error_code_zip(zip_file_get_error(file_.get())) != ZIP_ER_OK;
    return Invalid("is damaged: ", failed ? zip_file_strerror(file_.get()) : "wrong size");
  }

  const std::shared_ptr<zip_t> archive_;
  const uint64_t index_;
  const bool stored_;
  std::unique_ptr<zip_file_t, Release> file_;  // Null before the start and at the end.
  int64_t position_ = 0;
  bool verified_ = false;
  std::shared_ptr<TemporaryCopy> copy_;  // Of the bytes before `position_`.
};

absl::StatusOr<std::shared_ptr<TensorReader>> OpenMember(const std::shared_ptr<zip_t>& archive,
                                                         const zip_stat_t& stat) {
  if (stat.comp_method != ZIP_CM_STORE && stat.comp_method != ZIP_CM_DEFLATE) {
    return Invalid("uses compression method ", stat.comp_method, "; expected stored or deflated");
  }
  if (stat.size / kMaxExpansion > stat.comp_size) {
    return Invalid("is damaged: ", stat.comp_size, " bytes cannot unpack to ", stat.size);
  }
  Member start(archive, stat);  // Not kept, since an open one holds a decompressor.
  TDREDUCE_ASSIGN_OR_RETURN(const StoredArray array, ReadNpyHeader(start));
  return OpenArray(std::make_shared<Member>(archive, stat), array);
}

absl::Status AddMember(zip_t* archive, const std::string& name, const Tensor& tensor) {
  zip_source_t* source = NewZipSource(AsNpy(tensor));
  const int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0) {
    return Invalid("cannot add ", Quote(name), ": ", zip_strerror(archive));
  }
  return absl::OkStatus();
}

}  // namespace

bool LooksLikeNpz(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

absl::StatusOr<LazyValue> OpenNpz(const std::shared_ptr<Bytes>& file, const KeyFilter& wanted) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<zip_t> archive,
                            OpenArchive(NewZipSource(file), ZIP_RDONLY));
  LazyValue dict{Value(std::in_place_type<TensorDict>)};
  // Members that overlap could unpack a small file to any size.
  uint64_t unclaimed = file->size();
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
    const absl::StatusOr<std::shared_ptr<TensorReader>> reader = OpenMember(archive, stat);
    if (!reader.ok()) return Within(FormatPath(path), reader.status());
    AddLeaf(path.front(), *reader, dict);
  }
  return dict;
}

absl::Status WriteNpz(std::span<const NamedLeaf> leaves, std::ostream& out) {
  TDREDUCE_RETURN_IF_ERROR(CheckDistinctNames(leaves));
  if (leaves.empty()) {  // libzip writes nothing where NumPy expects a bare end record.
    out << "PK\5\6" << std::string(18, '\0');
    return absl::OkStatus();
  }
  TDREDUCE_ASSIGN_OR_RETURN(Archive archive,
                            OpenArchive(NewZipSource(BytesAt({}), &out), ZIP_TRUNCATE));
  for (const auto& [name, tensor] : leaves) {
    if (name.find('\0') != std::string::npos) {
      return Invalid(".npz cannot hold the key ", Quote(name));
    }
    TDREDUCE_RETURN_IF_ERROR(AddMember(archive.get(), name + std::string(kExtension), *tensor));
  }
  zip_t* const closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    return absl::InternalError(zip_strerror(closing));
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
