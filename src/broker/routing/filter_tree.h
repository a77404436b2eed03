#pragma once

#include <absl/container/flat_hash_set.h>

#include <memory>
#include <string>
#include <string_view>

#include "common/base/hashing.h"
#include "common/wire/topic.h"

namespace pssp::routing {

// Maps valid filters to values, and finds those that match a topic at a cost that follows the topic's levels
// and the matches, not the number of filters. A value keeps its address until it is erased.
//
// All edges are in one table keyed by parent and level, so a node needs no container of its own.
template <typename T>
class FilterTree {
 public:
  // The filter's value. A value-initialised T is added if it has none.
  T& operator[](std::string_view filter) {
    Node* node = root_.get();
    for (wire::Levels levels(filter); !levels.done();) {
      const std::string_view level = levels.next();
      Node* child = find_child(node, level);
      node = child != nullptr ? child : add_child(node, level);
    }
    if (!node->value) node->value = std::make_unique<T>();
    return *node->value;
  }

  T* find(std::string_view filter) {
    Node* node = find_node(filter);
    return node != nullptr ? node->value.get() : nullptr;
  }

  // `filter` may be a view into the value.
  void erase(std::string_view filter) {
    Node* node = find_node(filter);
    if (node == nullptr) return;
    node->value.reset();
    while (node != root_.get() && node->is_unused()) node = remove_leaf(node);
  }

  bool empty() const { return nodes_.empty(); }

  // Growing the table visits every node. Filters mostly share their first levels, and have a few of their
  // own.
  void reserve(size_t filters) {
    constexpr size_t kUsualOwnLevels = 3;
    nodes_.reserve(filters * kUsualOwnLevels);
  }

  // Calls visit(T&) once for each filter that matches a valid topic. It must not add or erase filters.
  template <typename Visitor>
  void match(std::string_view topic, Visitor visit) {
    wire::Levels levels(topic);
    if (!wire::is_broker_topic(topic)) return match_below(root_.get(), levels, visit);
    // A filter that starts with a wildcard does not match the broker's topics.
    if (Node* first = find_child(root_.get(), levels.next())) match_below(first, levels, visit);
  }

 private:
  // The text of its level follows it, in the same allocation.
  struct Node {
    Node* parent = nullptr;
    Node* any_level = nullptr;       // The child "+".
    Node* any_rest = nullptr;        // The child "#".
    Node* newest_literal = nullptr;  // The child without a wildcard that was added last, unless it has gone.
    std::unique_ptr<T> value;
    uint32_t literal_children = 0;
    uint32_t level_bytes = 0;

    std::string_view level() const { return {reinterpret_cast<const char*>(this + 1), level_bytes}; }
    bool is_unused() const { return !value && !any_level && !any_rest && literal_children == 0; }
  };

  struct NodeDeleter {
    void operator()(Node* node) const {
      std::destroy_at(node);
      ::operator delete(node);
    }
  };
  using NodePtr = std::unique_ptr<Node, NodeDeleter>;

  static NodePtr make_node(Node* parent, std::string_view level) {
    NodePtr node(new (::operator new(sizeof(Node) + level.size())) Node);
    node->parent = parent;
    node->level_bytes = static_cast<uint32_t>(level.size());
    level.copy(reinterpret_cast<char*>(node.get() + 1), level.size());
    return node;
  }

  using Edge = std::pair<const Node*, std::string_view>;

  static Edge edge_of(const Edge& edge) { return edge; }
  static Edge edge_of(const NodePtr& node) { return {node->parent, node->level()}; }

  struct EdgeHash {
    using is_transparent = void;
    size_t operator()(const auto& key) const {
      const auto [parent, level] = edge_of(key);
      return absl::HashOf(parent, for_hashing(level));
    }
  };
  struct SameEdge {
    using is_transparent = void;
    bool operator()(const auto& left, const auto& right) const { return edge_of(left) == edge_of(right); }
  };

  Node* find_child(const Node* parent, std::string_view level) const {
    const auto found = nodes_.find(Edge(parent, level));
    return found != nodes_.end() ? found->get() : nullptr;
  }

  // Most levels of a filter are the only one below their parent, and comparing is cheaper than hashing.
  Node* find_literal(const Node* parent, std::string_view level) const {
    if (parent->literal_children == 0) return nullptr;
    Node* only = parent->literal_children == 1 ? parent->newest_literal : nullptr;
    if (only == nullptr) return find_child(parent, level);
    return only->level() == level ? only : nullptr;
  }

  Node* find_node(std::string_view filter) const {
    Node* node = root_.get();
    for (wire::Levels levels(filter); node != nullptr && !levels.done();) {
      node = find_child(node, levels.next());
    }
    return node;
  }

  Node* add_child(Node* parent, std::string_view level) {
    Node* child = nodes_.insert(make_node(parent, level)).first->get();
    if (level == "+") {
      parent->any_level = child;
    } else if (level == "#") {
      parent->any_rest = child;
    } else {
      ++parent->literal_children;
      parent->newest_literal = child;
    }
    return child;
  }

  // Returns the leaf's parent.
  Node* remove_leaf(Node* leaf) {
    Node* parent = leaf->parent;
    if (leaf == parent->any_level) {
      parent->any_level = nullptr;
    } else if (leaf == parent->any_rest) {
      parent->any_rest = nullptr;
    } else {
      --parent->literal_children;
      if (leaf == parent->newest_literal) parent->newest_literal = nullptr;
    }
    nodes_.erase(nodes_.find(Edge(parent, leaf->level())));
    return parent;
  }

  // The depth of the recursion is at most wire::kMaxTopicLevels.
  template <typename Visitor>
  void match_below(Node* node, wire::Levels levels, Visitor& visit) {
    while (node != nullptr) {
      if (node->any_rest != nullptr) visit(*node->any_rest->value);
      if (levels.done()) {
        if (node->value) visit(*node->value);
        return;
      }
      const std::string_view level = levels.next();
      Node* literal = find_literal(node, level);
      if (literal != nullptr && node->any_level != nullptr) match_below(node->any_level, levels, visit);
      node = literal != nullptr ? literal : node->any_level;
    }
  }

  NodePtr root_ = make_node(nullptr, "");
  absl::flat_hash_set<NodePtr, EdgeHash, SameEdge> nodes_;
};

}  // namespace pssp::routing
