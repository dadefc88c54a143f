// Package set has the project's one set type.
package set

import (
	"cmp"
	"maps"
	"slices"
)

// Set is a map, so len, range, delete, clear and package maps work on it. A nil Set can be read, but not added to.
type Set[T comparable] map[T]struct{}

// Of returns a set of the given items.
func Of[T comparable](items ...T) Set[T] {
	s := make(Set[T], len(items))
	s.Add(items...)
	return s
}

// Add puts items into s.
func (s Set[T]) Add(items ...T) {
	for _, item := range items {
		s[item] = struct{}{}
	}
}

// Has reports whether item is in s.
func (s Set[T]) Has(item T) bool {
	_, ok := s[item]
	return ok
}

// Take returns the items, and leaves s empty. It replaces the map instead of clearing it, as a map that was
// once large stays slow to range over.
func (s *Set[T]) Take() Set[T] {
	taken := *s
	*s = Set[T]{}
	return taken
}

// Sorted returns the items of s in order.
func Sorted[T cmp.Ordered](s Set[T]) []T {
	return slices.Sorted(maps.Keys(s))
}
