package topology

import (
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// Saved state is good only while no other agent has run since. Flows cannot tell after a reboot, so br-int's row does.
// The Python agent leaves our keys alone, but the first thing that it does is to write the size of the MAC table.
// We write that with a leading zero, which the switch ignores, and the mark counts only while the zero is there.
const (
	markKey         = "l2agent-state"
	macTableSizeKey = "mac-table-size"
	seal            = "0"
)

// MarkOf returns the mark that br-int bears, or "" if it has none or another agent has run since.
func MarkOf(brInt vswitch.Bridge) string {
	size, sealed := strings.CutPrefix(brInt.OtherConfig[macTableSizeKey], seal)
	if !sealed || size == "" {
		return ""
	}
	return brInt.ExternalIDs[markKey]
}

const sealBroken = "someone else has set the integration bridge's other_config:mac-table-size, as the Python agent does " +
	"when it starts, so a reboot would not use it; stop any other agent, and restart this one"

type markState struct {
	// planned is what br-int is to bear, and seen is true once it has.
	planned string
	seen    bool
	// broken is true once another agent may have started beside this one, and so may outlive it.
	broken bool
}

func (t *Topology) planMark() {
	m := &t.mark
	row, _ := t.opts.DB.Bridge(t.Int.name)
	intact := m.planned != "" && MarkOf(row) == m.planned
	// A bridge that was made anew has no key either.
	if m.seen && !intact && row.ExternalIDs[markKey] == m.planned {
		m.broken = true
		t.opts.Tasks.Unenforced("saved state", []string{sealBroken})
	}
	m.planned = t.wantedMark()
	m.seen = intact && m.planned != ""
}

func (t *Topology) wantedMark() string {
	if t.opts.StateMark == nil || t.mark.broken {
		return ""
	}
	return t.opts.StateMark()
}
