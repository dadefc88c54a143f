package log

import (
	"fmt"
	"strings"
	"testing"
)

func TestPortsTakeTurns(t *testing.T) {
	b := newBacklog(3)
	var refused, taken string
	for port := range strings.SplitSeq("aaaaabbc", "") {
		if !b.add(event{port: port}) {
			refused += port
		}
	}
	for !b.isEmpty() {
		taken += b.take().port
	}
	if refused != "aa" || taken != "abcaba" {
		t.Errorf("%q were refused and %q taken", refused, taken)
	}
}

func TestAFullBacklogHasRoomForAQuietPort(t *testing.T) {
	b, kept := newBacklog(maxRate), 0
	for i := range 10 * maxWaiting {
		if b.add(event{port: fmt.Sprint(i % 64)}) {
			kept++
		}
	}
	if kept != maxWaiting || !b.add(event{port: "quiet"}) {
		t.Errorf("%d events wait, or the quiet port's does not", kept)
	}
}
