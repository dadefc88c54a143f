package extrun

import (
	"context"
	"testing"
	"time"
)

func TestPanicsAreLoggedUpToTheBurstAndThenCounted(t *testing.T) {
	test(t, func(f *fixture) {
		fail := func() {
			if f.call(func(context.Context) error { panic("a bad packet") }) == nil {
				f.t.Error("a panic is no error")
			}
		}
		for range errorBurst + 7 {
			fail()
		}
		time.Sleep(time.Second)
		fail()
		lines, leftOut := len(f.logged.AllEntries()), f.logged.LastEntry().Data["lines_left_out"]
		if lines != errorBurst+1 || leftOut != uint64(7) {
			f.t.Errorf("%d lines, the last with %v", lines, leftOut)
		}
	})
}
