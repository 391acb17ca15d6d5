#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tests/formats/memory_files.h"

// Sound files of each kind, for tests that damage them or measure what they cost. That they are as
// the real libraries write them is not checked here: tests/peers reads files from those.
namespace tdreduce::formats {

// The files of each kind, by its name. In each the path "data" opens to about `count` tensors, rows
// or files, and they have `count` or more elements in all.
std::map<std::string, FileMap> SampleFiles(int64_t count);

std::string Zipped(const FileMap& files, bool deflates);

}  // namespace tdreduce::formats
