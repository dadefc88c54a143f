package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// checkUplinks looks at the bridges of the physical networks that are in use.
func (h Host) checkUplinks(_ context.Context, r *report) {
	needs := map[string]int{}
	for _, n := range h.networks() {
		if bridge := h.Physical[n.segment.PhysicalNetwork]; bridge != "" {
			needs[bridge] = max(needs[bridge], n.mtu)
		}
	}
	for _, bridge := range slices.Sorted(maps.Keys(needs)) {
		uplinks := h.uplinks(bridge)
		if len(uplinks) == 0 && !h.leadsToHost(bridge) {
			r.fault(fmt.Sprintf("bridge %s has no uplink, so its networks end at this host", bridge), fmt.Sprintf(`run "ovs-vsctl add-port %s INTERFACE"`, bridge))
		}
		for _, uplink := range uplinks {
			checkUplink(uplink, h.Links[uplink.Name], needs[bridge], r)
		}
	}
}

func (h Host) uplinks(bridge string) []vswitch.Port {
	return slices.DeleteFunc(h.Switch.DB.Ports(bridge), func(row vswitch.Port) bool {
		peer, _ := h.Switch.DB.Port(row.Options["peer"])
		return row.Type == "internal" || peer.Bridge == h.Switch.Bridges[0].Name
	})
}

// leadsToHost reports whether the host has an address on a bridge, and so may route for it, or serve it, with no uplink.
func (h Host) leadsToHost(bridge string) bool {
	return slices.ContainsFunc(h.Switch.DB.Ports(bridge), func(row vswitch.Port) bool { return row.Type == "internal" && HasAddress(row.Name) })
}

func checkUplink(uplink vswitch.Port, members []vswitch.Link, mtu int, r *report) {
	for _, link := range members {
		name := fmt.Sprintf("uplink %s of %s", link.Name, uplink.Bridge)
		if len(members) > 1 {
			name = fmt.Sprintf("member %s of bond %s on %s", link.Name, uplink.Name, uplink.Bridge)
		}
		switch {
		case link.Error != "":
			r.fault(fmt.Sprintf("the switch cannot use %s: %s", name, link.Error), "bring the device back, or replace it on the bridge")
		case link.State == vswitch.LinkDown:
			r.fault(name+" is down", fmt.Sprintf(`run "ip link set %s up", and check its cable and the port at the other end`, link.Name))
		case link.LACPExpired:
			r.fault(name+" hears no LACP partner", "turn LACP on at the other end")
		case link.MTU != 0 && link.MTU < mtu:
			r.fault(fmt.Sprintf("%s has MTU %d, and its networks need %d", name, link.MTU, mtu), fmt.Sprintf(`run "ip link set %s mtu %d", or lower the networks' MTU`, link.Name, mtu))
		}
	}
}
