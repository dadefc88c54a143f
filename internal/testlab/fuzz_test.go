package testlab

import "testing"

type recorder struct {
	testing.TB
	end    func()
	failed bool
}

func (r *recorder) Cleanup(f func())      { r.end = f }
func (r *recorder) Errorf(string, ...any) { r.failed = true }

var kept []byte

func TestBoundFailsOnlyPastTheAllowance(t *testing.T) {
	for size, want := range map[uint64]bool{baseBytes / 2: false, factor * 2 * baseBytes: true} {
		r := &recorder{}
		BoundAllocations(r, 10)
		kept = make([]byte, size)
		r.end()
		if r.failed != want {
			t.Errorf("after %d bytes, failed is %t", len(kept), r.failed)
		}
	}
}
