// Package sorted compares and edits sorted lists that are shared, and so may not be changed.
package sorted

import "slices"

// Difference returns what old has to lose and gain to become next. That is right in any order, and least if both are sorted.
func Difference[T comparable](old, next []T, compare func(a, b T) int) (removed, added []T) {
	return difference(old, next, compare, commonLength)
}

// DifferenceFunc is Difference for items that == cannot compare. It is slower.
func DifferenceFunc[T any](old, next []T, compare func(a, b T) int) (removed, added []T) {
	return difference(old, next, compare, func(_, _ []T) int { return 0 })
}

// difference passes over as many items as skip knows to be the same at the start of both lists.
func difference[T any](old, next []T, compare func(a, b T) int, skip func(a, b []T) int) (removed, added []T) {
	if len(old) > 0 && len(old) == len(next) && &old[0] == &next[0] {
		return nil, nil
	}
	for {
		same := skip(old, next)
		old, next = old[same:], next[same:]
		if len(old) == 0 || len(next) == 0 {
			return append(removed, old...), append(added, next...)
		}
		order := compare(old[0], next[0])
		if order < 0 {
			removed = append(removed, old[0])
		}
		if order > 0 {
			added = append(added, next[0])
		}
		if order <= 0 {
			old = old[1:]
		}
		if order >= 0 {
			next = next[1:]
		}
	}
}

func commonLength[T comparable](a, b []T) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// Edit returns list without removed and with added, or nil if nothing is left. All three are sorted and have no repeats.
// The list has each item of removed, and none of added.
func Edit[T any](list, removed, added []T, compare func(a, b T) int) []T {
	if len(removed)+len(added) == 0 {
		return list
	}
	size := len(list) - len(removed) + len(added)
	if size == 0 {
		return nil
	}
	result := make([]T, 0, size)
	copyUpTo := func(item T) {
		i, _ := slices.BinarySearchFunc(list, item, compare)
		result = append(result, list[:i]...)
		list = list[i:]
	}
	for len(removed)+len(added) > 0 {
		if len(added) == 0 || len(removed) > 0 && compare(removed[0], added[0]) < 0 {
			copyUpTo(removed[0])
			list, removed = list[1:], removed[1:]
		} else {
			copyUpTo(added[0])
			result = append(result, added[0])
			added = added[1:]
		}
	}
	return append(result, list...)
}
