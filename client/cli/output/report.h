#pragma once

#include <string>

#include "tdreduce/client.h"

// How the parts of a reply are put into words.
namespace tdreduce::cli {

// Floats to six significant digits.
std::string BriefElement(const Tensor& tensor, int64_t index);

// A single element in full, or nested lists of brief ones that stop at about 60 characters.
std::string BriefValues(const Tensor& tensor);

// Such as "1.5 MiB".
std::string ByteSize(int64_t bytes);

// Prints such as "device: cpu (fallback: the GPU is out of memory: ...)". After JSON, which must
// stay alone on standard output, only a fallback is reported, and on standard error.
void ReportDevice(const Metrics& metrics, bool json);

}  // namespace tdreduce::cli
