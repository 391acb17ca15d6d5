#include "engine/formats/binary/npz.h"

#include <zip.h>

#include "engine/formats/binary/npy.h"
#include "engine/formats/binary/zip_source.h"
#include "engine/formats/foreign.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

constexpr std::string_view kExtension = ".npy";

absl::StatusOr<std::shared_ptr<TensorReader>> OpenNpyMember(const ZipArchive& archive,
                                                            const zip_stat_t& member,
                                                            const KeyPath& path,
                                                            const OpenOptions& options) {
  if (member.size == 0) return Unsupported("is empty");
  // The member is opened once for its header and again for its elements. The first is dropped,
  // since a member that has been read from holds a decompressor.
  TDREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<Bytes> start, archive.Unpack(member));
  TDREDUCE_ASSIGN_OR_RETURN(const StoredArray array, ReadNpyHeader(*start, options));
  TDREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<Bytes> bytes, archive.Unpack(member));
  TDREDUCE_RETURN_IF_ERROR(options.budget().Keep(512 + std::ssize(options.path)));
  options.files.Watch(options.path + ": " + FormatPath(path), bytes);
  return OpenArray(bytes, array, options.files.budget());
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

absl::StatusOr<LazyValue> OpenNpz(const ZipArchive& archive, const OpenOptions& options) {
  LazyValue dict{Value(std::in_place_type<TensorDict>)};
  for (const zip_stat_t& member : archive.members()) {
    std::string_view name = member.name;
    if (name.ends_with("/data.pkl")) return RefusePickle("a pickle from torch.save");
    if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
    const KeyPath path = {std::string(name)};
    if (!options.wanted(path)) continue;
    TDREDUCE_RETURN_IF_ERROR(
        AddOrSkip(path.front(), OpenNpyMember(archive, member, path, options), dict, options));
  }
  return dict;
}

absl::Status WriteNpz(std::span<const NamedLeaf> leaves, std::ostream& out) {
  TDREDUCE_RETURN_IF_ERROR(CheckDistinctNames(leaves));
  if (leaves.empty()) {  // libzip writes nothing where NumPy expects a bare end record.
    out << "PK\5\6" << std::string(18, '\0');
    return absl::OkStatus();
  }
  TDREDUCE_ASSIGN_OR_RETURN(Zip archive, OpenZip(NewZipSource(BytesAt({}), &out), ZIP_TRUNCATE));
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
