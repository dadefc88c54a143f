package flowmgr

import (
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

func TestFlowsThatComeAndGoWhileTheSwitchIsAwayLeaveNothing(t *testing.T) {
	owner := &Owner{Name: "a", ID: 1}
	b := New(Options{Name: "br0", Owners: []*Owner{owner}, Log: logrus.NewEntry(logrus.New())})
	for priority := range uint16(100) {
		c := b.NewChange()
		err := c.Set(owner, cookie.Scope{}, []flow.Flow{{Priority: priority}})
		if err != nil {
			t.Fatal(err)
		}
		b.Submit(c)
		_ = b.flush(t.Context(), nil, b.takeChanges(everything), nil) // With no connection there is nothing to fail.
	}
	if len(b.tracker.entries) != 1 || len(b.tracker.dirty) != 1 || b.FlowCounts().Missing != 1 {
		t.Errorf("%d entries are kept and %d are dirty, want only the last flow's", len(b.tracker.entries), len(b.tracker.dirty))
	}
}
