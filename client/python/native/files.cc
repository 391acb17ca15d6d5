#include "client/python/native/files.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "client/python/native/fields.h"
#include "client/python/native/results.h"
#include "engine/formats/dataset.h"
#include "engine/support/memory_limit.h"
#include "engine/support/status.h"

namespace tdreduce::python {
namespace {

// `names` are those of the enum's values, in order.
template <class Enum>
Enum EnumOf(nb::handle name, std::initializer_list<std::string_view> names) {
  const auto* const found = std::ranges::find(names, TextOf(name));
  if (found == names.end()) throw nb::value_error("an option of the files has an unknown value");
  return static_cast<Enum>(found - names.begin());
}

// Headers and JSON may take as much memory as a call may by default.
formats::Allowance DefaultAllowance() {
  const auto held = std::make_shared<int64_t>(0);
  const auto reserve = [held, limit = DefaultMemoryBytes()](int64_t bytes) {
    if (bytes > limit - *held) {
      return TooLarge("reading the files needs more than ", limit, " bytes of memory");
    }
    *held += bytes;
    return absl::OkStatus();
  };
  return {reserve, [held](int64_t bytes) { *held -= bytes; }, PollSignals};
}

formats::Dataset Open(formats::FileSet& files, const nb::list& encoded_paths,
                      const nb::dict& given) {
  std::vector<std::string> paths;
  for (const nb::handle path : encoded_paths) {
    const auto bytes = nb::cast<nb::bytes>(path);
    paths.emplace_back(bytes.c_str(), bytes.size());
  }
  formats::DatasetOptions options{
      .select = FromPython<std::vector<std::string>>(given["select"]),
      .exclude = FromPython<std::vector<std::string>>(given["exclude"]),
      .operand_keys = FromPython<std::vector<std::string>>(given["operand_keys"]),
      .joining = EnumOf<formats::Joining>(given["join"], {"auto", "concat", "stack"}),
      .orient = EnumOf<formats::Orient>(given["orient"], {"auto", "columns", "index", "keys"}),
      .skip_unsupported = nb::cast<bool>(given["skips_unreadable"]),
      .role = EnumOf<formats::Role>(given["role"], {"numbers", "mask", "index", "src", "keys"}),
      .applies_to = nb::cast<const formats::Dataset*>(given["applies_to"])};
  if (!given["key"].is_none()) options.key = TextOf(given["key"]);
  if (!given["batch_dims"].is_none()) options.batch_dims = nb::cast<int>(given["batch_dims"]);
  formats::Dataset dataset;
  RunWithoutGil([&] {
    TDREDUCE_ASSIGN_OR_RETURN(dataset, formats::OpenDataset(files, paths, options));
    return absl::OkStatus();
  });
  return dataset;
}

nb::object ValueOf(const formats::Dataset& dataset) {
  auto reader = dataset.value.readers.begin();
  return ValueToPython(dataset.value.layout,
                       [&](const Tensor&) { return nb::cast(FileTensor{*reader++}); });
}

nb::list SkippedOf(const formats::Dataset& dataset) {
  nb::list skipped;
  for (const formats::Skipped& each : dataset.skipped) {
    skipped.append(nb::make_tuple(ToPython(each.path), ToPython(each.reason)));
  }
  return skipped;
}

nb::object ReadBox(const FileTensor& tensor, nb::handle start, nb::handle shape) {
  const Box box{FromPython<Shape>(start), FromPython<Shape>(shape)};
  const Shape& whole = tensor.reader->shape();
  bool is_within = box.start.size() == whole.size() && box.shape.size() == whole.size();
  for (size_t dim = 0; is_within && dim < whole.size(); ++dim) {
    is_within =
        box.start[dim] >= 0 && box.shape[dim] >= 0 && box.shape[dim] <= whole[dim] - box.start[dim];
  }
  if (!is_within) throw nb::index_error("the box does not lie within the tensor");
  const Tensor part{tensor.reader->dtype(), box.shape};
  Block block = Checked(Block::For(part));
  if (part.elements() > 0) {
    RunWithoutGil([&] { return tensor.reader->Read(box, static_cast<char*>(block.data())); });
  }
  return std::move(block).ToBuffer(part.bytes());
}

}  // namespace

void DefineFiles(nb::module_& module) {
  nb::class_<FileTensor>(module, "FileTensor").def("read", ReadBox);
  nb::class_<formats::Dataset>(module, "Dataset")
      .def("value", ValueOf)
      .def("skipped", SkippedOf)
      .def("key_type", [](const formats::Dataset& dataset) { return ToPython(dataset.key_type); });
  nb::class_<formats::FileSet>(module, "FileSet")
      .def("__init__",
           [](formats::FileSet* files) {
             new (files) formats::FileSet(formats::LocalFileSystem(), DefaultAllowance());
           })
      .def("open", Open)
      .def("check_unchanged",
           [](formats::FileSet& files) { RunWithoutGil([&] { return files.CheckUnchanged(); }); })
      .def("verify",
           [](formats::FileSet& files) { RunWithoutGil([&] { return files.Verify(); }); });
}

}  // namespace tdreduce::python
