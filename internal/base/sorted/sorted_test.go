package sorted

import (
	"cmp"
	"slices"
	"testing"
)

func TestEditAppliesTheLeastDifference(t *testing.T) {
	const items = 5
	listOf := func(bits int) (list []int) {
		for i := range items {
			if bits>>i&1 == 1 {
				list = append(list, i)
			}
		}
		return list
	}
	for a := range 1 << items {
		for b := range 1 << items {
			old, next := listOf(a), listOf(b)
			for _, differ := range []func(_, _ []int, _ func(a, b int) int) (_, _ []int){Difference[int], DifferenceFunc[int]} {
				removed, added := differ(old, next, cmp.Compare)
				if !slices.Equal(removed, listOf(a&^b)) || !slices.Equal(added, listOf(b&^a)) {
					t.Fatalf("from %v to %v: removed %v, added %v", old, next, removed, added)
				}
				if got := Edit(old, removed, added, cmp.Compare); !slices.Equal(got, next) || !slices.Equal(old, listOf(a)) {
					t.Fatalf("from %v to %v: got %v, and left %v", listOf(a), next, got, old)
				}
			}
		}
	}
}
