package testlab

import (
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"testing"
)

// The allowance covers a target's own fixtures, and is for all that is allocated, freed or not.
const (
	baseBytes    = 8 << 20
	bytesPerByte = 1 << 10
	// raceFactor makes up for sync.Pool, which under the race detector throws away some of what it is given.
	raceFactor = 16
)

var factor = func() uint64 {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return raceFactor
	}
	return 1
}()

// BoundAllocations fails the test if, from now to its end, it allocates out of proportion to an input of this size.
// It counts for the whole process, so the test must not be parallel. Every fuzz target calls it;
// the fuzzing engine itself fails an input that panics, or takes over ten seconds.
func BoundAllocations(t testing.TB, size int) {
	before := allocated()
	limit := factor * (baseBytes + bytesPerByte*uint64(size))
	t.Cleanup(func() {
		if used := allocated() - before; used > limit {
			t.Errorf("an input of %d bytes had %d allocated, over the allowance of %d", size, used, limit)
		}
	})
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
