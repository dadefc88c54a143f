package firewall

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Label returns the ct_label, low word first, for a connection from src that another firewall has let through a port.
// The port speaks only for its own part, which is in the word at index own: the connection may have a local port
// at its other end too, or one that routes it.
func Label(p pipeline.Port, src netip.Addr) (words [4]uint32, own int) {
	plan := portPlan{Port: p}
	switch {
	case src == pipeline.LinkLocal(p.MAC) || slices.ContainsFunc(p.FixedIPs, func(ip resource.FixedIP) bool { return ip.Addr == src }):
		own = 0
	case slices.ContainsFunc(p.AllowedAddressPairs, func(pair resource.AddressPair) bool { return pair.Prefix.Contains(src) }):
		own = 1
	default:
		own = answerSlot
	}
	words[0] = labelElsewhere
	words[own] = plan.label()
	return words, own
}
