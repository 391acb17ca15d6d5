#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/python/native/gil.h"
#include "tdreduce/device.h"
#include "tdreduce/graph.h"
#include "tdreduce/partial.h"

// The parts of a request that hold no tensor, to and from Python. A message is a dict or a
// namedtuple with the field names of proto/, where None means unset. An enum's value is its name.
namespace tdreduce::python {

// The UTF-8 of a str, which lasts as long as the str does.
std::string_view TextOf(nb::handle text);

// There are instances for the types of whole arguments, such as std::vector<Reduction>.
template <class T>
T FromPython(nb::handle object);

nb::object ToPython(std::string_view text);
nb::object ToPython(const std::vector<std::string>& texts);
nb::object ToPython(const Shape& shape);
nb::object ToPython(const std::vector<Reduction>& reductions);
nb::object ToPython(const std::optional<PartialSegments>& segments);

}  // namespace tdreduce::python
