package firewall

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Relabel returns the ct_label, low word first, for a connection from src that another firewall has let through a port.
// The port speaks only for its own part. If the connection is tracked already, as when it has a local port at its
// other end too, old is its label.
func Relabel(p pipeline.Port, src netip.Addr, old *[4]uint32) [4]uint32 {
	slots := [4]uint32{labelElsewhere}
	if old != nil {
		slots = *old
	}
	plan := portPlan{Port: p}
	senders := slots[:senderSlots]
	switch {
	case slots[0] == labelNobody || slices.Contains(senders, plan.label()):
	case slices.ContainsFunc(plan.addresses(), func(pair resource.AddressPair) bool { return pair.Prefix.Contains(src) }):
		copy(senders[1:], senders)
		senders[0] = plan.label()
	default:
		slots[answerSlot] = plan.label()
	}
	return slots
}
