// The readers of files behind a C function, for reader_rows.py. Any error ends the process.
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "engine/formats/dataset.h"

namespace tdreduce::bench {

// Opens the path and reads all of it through a block, which keeps the last box. Gives the bytes.
extern "C" int64_t ReadPath(const char* path, char* block, int64_t block_bytes) {
  formats::FileSet files;
  const formats::Dataset dataset = OpenDataset(files, std::vector<std::string>{path}).value();
  int64_t bytes = 0;
  absl::Status status;
  for (const auto& reader : dataset.value.readers) {
    const int64_t most = block_bytes / SizeOf(reader->dtype());
    const Shape tile = ChooseTile(reader->shape(), /*reduced=*/0, most, most);
    status.Update(ForEachTile(Box::Whole(reader->shape()), tile, [&](const Box& box) {
      bytes += box.elements() * SizeOf(reader->dtype());
      return reader->Read(box, block);
    }));
  }
  if (!status.ok() || !files.Verify().ok()) std::abort();
  return bytes;
}

}  // namespace tdreduce::bench
