#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/formats/json/document.h"
#include "engine/tensor/limits.h"
#include "tdreduce/tensor.h"

namespace tdreduce::formats {

// A value of a document, or none, for reading metadata. Asking for what is not there is no error.
class JsonView {
 public:
  using Kind = JsonDocument::Kind;

  explicit JsonView(const JsonDocument& document) : JsonView(document, document.root()) {}
  JsonView(const JsonDocument& document, JsonDocument::Node node)
      : document_(&document), node_(node) {}

  bool exists() const { return node_ != kNone; }
  bool Is(Kind kind) const { return exists() && document_->kind(node_) == kind; }
  bool IsTrue() const { return Is(Kind::kBool) && document_->bits(node_) != 0; }
  JsonDocument::Node node() const { return node_; }

  // Of a member of an object.
  std::string_view key() const { return document_->key(node_); }
  std::string_view text() const {
    return Is(Kind::kText) ? document_->text(node_) : std::string_view();
  }
  std::optional<int64_t> natural() const {
    if (!Is(Kind::kNatural)) return std::nullopt;
    return static_cast<int64_t>(document_->bits(node_));
  }

  std::vector<JsonView> items() const { return ChildrenIf(Kind::kList); }
  std::vector<JsonView> members() const { return ChildrenIf(Kind::kObject); }

  JsonView operator[](std::string_view key) const {
    for (const JsonView member : members()) {
      if (member.key() == key) return member;
    }
    return {*document_, kNone};
  }

  std::optional<Shape> shape() const {
    if (!Is(Kind::kList)) return std::nullopt;
    Shape sizes;
    for (const JsonView item : items()) {
      const std::optional<int64_t> size = item.natural();
      if (!size || std::ssize(sizes) == kMaxRank) return std::nullopt;
      sizes.push_back(*size);
    }
    return sizes;
  }

 private:
  static constexpr JsonDocument::Node kNone = -1;

  std::vector<JsonView> ChildrenIf(Kind kind) const {
    std::vector<JsonView> children;
    if (!Is(kind)) return children;
    for (const JsonDocument::Node child : document_->Children(node_)) {
      children.emplace_back(*document_, child);
    }
    return children;
  }

  const JsonDocument* document_;
  JsonDocument::Node node_;
};

}  // namespace tdreduce::formats
