package extrun

import (
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/time/rate"
)

func TestPanicsAreLoggedUpToTheBurstAndThenCounted(t *testing.T) {
	logger, logged := test.NewNullLogger()
	g := Guard{Log: logrus.NewEntry(logger), Errors: &ErrorLog{limiter: rate.NewLimiter(0, 3)}}
	fail := func() {
		if err := <-g.Spawn(func() error { panic("a bad packet") }); err == nil {
			t.Error("a panic is no error")
		}
	}
	for range 10 {
		fail()
	}
	g.Errors.limiter.SetLimit(rate.Inf)
	fail()
	if len(logged.Entries) != 4 || logged.LastEntry().Data["lines_left_out"] != uint64(7) {
		t.Errorf("%d lines, the last with %v", len(logged.Entries), logged.LastEntry().Data["lines_left_out"])
	}
}
