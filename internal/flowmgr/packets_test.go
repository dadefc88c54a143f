package flowmgr

import (
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
)

func TestFramesWaitOnlyForTheirOwnPort(t *testing.T) {
	b := New(Options{Log: logrus.NewEntry(logrus.New())})
	waits := func(ports ...flow.OFPort) bool {
		var actions flow.Actions
		for _, port := range ports {
			actions = append(actions, flow.Output{Port: port})
		}
		return b.held.keep([]byte("frame"), actions, nil)
	}
	b.HoldFrames(1)
	if waits(2) || waits(1, 2) || waits() || !waits(1) {
		t.Fatal("only a frame for port 1 alone is to wait")
	}
	b.HoldFrames(1)
	if n := len(b.held.ports[1]); n != 1 {
		t.Errorf("holding a port again leaves %d frames, want 1", n)
	}
	b.DiscardFrames(1)
	b.HoldFrames(1)
	if frames := b.held.take(1); len(frames) > 0 {
		t.Errorf("the number's next port gets %q", frames)
	}
	if waits(1) {
		t.Error("a frame waits for a port that is open")
	}
}
