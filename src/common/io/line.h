#pragma once

#include <list>

namespace pssp::io {

// Things that wait to be served in the order of their coming. Each has a Place, with which it can leave from
// anywhere in constant time. A line outlives the places in it.
template <typename T>
class Line {
 public:
  // A member of the T that waits. It is in at most one line, and leaves when it is destroyed.
  class Place {
   public:
    Place() = default;
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() { leave(); }

    // Goes to the back of `line`, from wherever it is.
    void join(Line& line, T& owner) {
      leave();
      line_ = &line;
      entry_ = line.waiting_.insert(line.waiting_.end(), &owner);
    }

    void leave() {
      if (line_ != nullptr) line_->waiting_.erase(entry_);
      line_ = nullptr;
    }

    bool is_in_line() const { return line_ != nullptr; }

   private:
    Line* line_ = nullptr;
    typename std::list<T*>::iterator entry_;
  };

  Line() = default;
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  bool empty() const { return waiting_.empty(); }
  size_t size() const { return waiting_.size(); }
  T& front() const { return *waiting_.front(); }
  // Whether `candidate`, which need not be in the line, would pass nobody if it were served now.
  bool has_nobody_ahead_of(const T& candidate) const { return empty() || waiting_.front() == &candidate; }

 private:
  std::list<T*> waiting_;
};

}  // namespace pssp::io
