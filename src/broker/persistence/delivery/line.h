#pragma once

#include <boost/intrusive/list.hpp>

namespace pssp::delivery {

// A member of the T that waits. It is in at most one Line, and leaves it when either is destroyed.
template <typename T>
struct Place : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  explicit Place(T& owner) : owner(owner) {}
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;

  T& owner;
};

// Things that wait in the order of their coming. Every operation takes constant time and allocates nothing.
template <typename T>
class Line {
 public:
  bool empty() const { return places_.empty(); }
  T& front() const { return places_.front().owner; }
  T& pop_front() {
    T& first = front();
    places_.pop_front();
    return first;
  }

  // These two take `place` out of whichever line it is in.
  void push_back(Place<T>& place) {
    place.unlink();
    places_.push_back(place);
  }
  void push_front(Place<T>& place) {
    place.unlink();
    places_.push_front(place);
  }
  // Moves all of `other` to the back.
  void append(Line& other) { places_.splice(places_.end(), other.places_); }

  auto begin() const { return places_.begin(); }
  auto end() const { return places_.end(); }

 private:
  boost::intrusive::list<Place<T>, boost::intrusive::constant_time_size<false>> places_;
};

}  // namespace pssp::delivery
