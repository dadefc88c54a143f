package extensions

import (
	"fmt"
	"math"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/extapi"
)

// PortQoS is what a port should have of the traffic control that lives in OVSDB rather than in flows.
// The zero value asks for nothing.
type PortQoS struct {
	// Policing drops what the port sends beyond a rate.
	Policing Limit
	// Shaping holds what is sent to the port to a rate: by a queue, of up to 34 Gbit/s, or on a DPDK port by dropping.
	Shaping Limit
	// UplinkMinKbps gives the port a queue with this guaranteed rate on the network cards of its physical
	// network. Packets get there by [Port.UplinkQueue], and only on the kernel's datapath.
	UplinkMinKbps uint64
}

// Limit is a rate in kilobits a second, and a burst in kilobits. A rate of zero is no limit, and a burst of
// zero leaves it to the switch.
type Limit struct {
	Kbps, BurstKb uint64
}

// UplinkQueue returns the action that puts a packet in p's queue; see [PortQoS].
func (p Port) UplinkQueue() flow.Action { return flow.SetQueue{ID: uint32(p.OFPort)} }

// SetPortQoS replaces what the extension wants for a port, and returns at once, with an error only for an
// amount above 4,294,967,295. Unlike a flow edit, it does not wait for a callback's end.
//
// The agent writes what differs and mends it. It removes it with the port, and after a restart if the
// extension has synced without asking again, or is no longer enabled. It never touches the operator's rows.
// If one of them, an earlier extension's request or the kind of port is in the way, the extension is degraded
// with the reason for as long as that lasts.
func (a *API) SetPortQoS(p Port, q PortQoS) error {
	if most := max(q.Policing.Kbps, q.Policing.BurstKb, q.Shaping.Kbps, q.Shaping.BurstKb, q.UplinkMinKbps); most > math.MaxUint32 {
		return fmt.Errorf("%d kilobits is more than the switch takes; the most is %d", most, uint64(math.MaxUint32))
	}
	a.host().SetPortQoS(p, extapi.PortQoS{
		Policing: extapi.Limit(q.Policing), Shaping: extapi.Limit(q.Shaping), UplinkMinKbps: q.UplinkMinKbps,
	})
	return nil
}
