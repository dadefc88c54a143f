package standalone

import (
	"slices"

	"github.com/l2agent/l2agent/internal/base/sorted"
)

// repeats goes with sorted lists that hold an item once, however many ports have it. It counts the ports beyond the first.
type repeats[T comparable] struct {
	compare func(a, b T) int
	counts  map[listItem[T]]int
}

type listItem[T comparable] struct {
	list string
	item T
}

// countRepeats sorts the lists that it is given.
func countRepeats[T comparable](lists map[string][]T, compare func(a, b T) int) repeats[T] {
	r := repeats[T]{compare, map[listItem[T]]int{}}
	for id, list := range lists {
		slices.SortFunc(list, compare)
		for i := 1; i < len(list); i++ {
			if list[i] == list[i-1] {
				r.counts[listItem[T]{id, list[i]}]++
			}
		}
	}
	return r
}

// edit returns a list as it is once the shares of some ports have gone, and those of others have come.
func (r repeats[T]) edit(id string, list, gone, come []T) []T {
	if len(gone)+len(come) == 0 {
		return list
	}
	gains := map[T]int{}
	for _, item := range gone {
		gains[item]--
	}
	for _, item := range come {
		gains[item]++
	}
	var removed, added []T
	for item, gain := range gains {
		key := listItem[T]{id, item}
		count := r.counts[key] + gain
		_, had := slices.BinarySearchFunc(list, item, r.compare)
		if had {
			count++
		}
		delete(r.counts, key)
		if count > 1 {
			r.counts[key] = count - 1
		}
		switch {
		case had && count == 0:
			removed = append(removed, item)
		case !had && count > 0:
			added = append(added, item)
		}
	}
	slices.SortFunc(removed, r.compare)
	slices.SortFunc(added, r.compare)
	return sorted.Edit(list, removed, added, r.compare)
}
