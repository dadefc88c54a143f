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

func (t *Topology) wantedMark() string {
	if t.opts.StateMark == nil {
		return ""
	}
	return t.opts.StateMark()
}
