#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/formats/budget.h"

namespace tdreduce::formats {

// Parsed JSON, before anything in it is taken for a tensor. Unlike RapidJSON's own document, it
// rounds numbers correctly, knows which integers it cannot hold, and knows where each value stood.
class JsonDocument {
 public:
  using Node = int64_t;

  enum class Kind : uint8_t {
    kBool,
    kNatural,
    kNegative,
    kOverInt64,
    kFloat,    // Also null, as NaN.
    kInexact,  // An integer that neither 64 bits nor a float64 hold. text() has its digits.
    kText,
    kList,
    kObject,
    kKey,  // Precedes each member of an object, and is never handed out as a node.
  };

  enum class Form : uint8_t {
    kMetadata,  // One value, within kMaxHeaderBytes.
    kData,      // One value, or several on lines of their own, which make a list.
    kLines,     // The same, but a single value on a single line is a list of one too.
  };

  struct Column {
    std::string name;
    std::vector<Node> cells = {};
  };

  // Takes NaN and Infinity, comments, trailing commas and any Unicode encoding. `loan` gets the
  // memory of the document, and of lists of its nodes.
  static absl::StatusOr<JsonDocument> Parse(Bytes& file, Form form, Budget& budget,
                                            Budget::Loan& loan);

  Node root() const { return root_; }
  Kind kind(Node node) const { return tokens_[node].kind; }
  bool IsScalar(Node node) const { return kind(node) < Kind::kList; }
  // The value of a bool, of an integer in two's complement, or of a float64.
  uint64_t bits(Node node) const { return tokens_[node].payload; }
  const std::string& text(Node node) const { return texts_[bits(node)]; }
  // Whether it has a key. A member keeps its key when its object is made a list.
  bool IsMember(Node node) const { return node > 0 && kind(node - 1) == Kind::kKey; }
  // Of a member of an object.
  std::string_view key(Node node) const { return text(node - 1); }

  // The items of a list or the members of an object, in order.
  void AppendChildren(Node node, std::vector<Node>& children) const;
  std::vector<Node> Children(Node node) const;

  // Makes an object the list of its members, which `items` has in any order.
  void MakeList(Node object, std::vector<Node> items);

  // Adds an object of lists, whose items are nodes that there already are.
  Node AddColumns(std::vector<Column> columns);
  void SetRoot(Node node) { root_ = node; }

  // Such as "line 3, column 14".
  std::string Place(Node node) const;

 private:
  class Builder;

  struct Token {
    uint64_t payload;  // The bits, a place in `texts_`, or the node after a list or an object.
    uint64_t offset : 56;
    Kind kind : 8;
  };

  std::string source_;        // In UTF-8.
  std::deque<Token> tokens_;  // The first is the list of all values.
  Node root_ = 0;
  std::deque<std::string> texts_;  // Each once, since records repeat their keys.
  // The items of those lists that do not have them in the order of the tokens.
  std::map<Node, std::vector<Node>> reordered_;
};

}  // namespace tdreduce::formats
