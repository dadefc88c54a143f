// Package hybrid looks after the Linux bridges by which Nova plugs guests in for the iptables_hybrid driver:
//
//	guest ── tap ── qbr ── qvb ══ qvo ── br-int
//
// The firewall's flows filter such a guest at its qvo port, as any other. But the host's iptables sees all that crosses
// qbr, and may still hold the Python agent's rules, which no one updates any more. This package takes them out of
// the way, and hands the connections that they have admitted to the flows.
package hybrid

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/vishvananda/netlink"

	"github.com/l2agent/l2agent/agent/internal/flows/firewall"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// HasBridge reports whether the host has such a bridge for a port. The start of its id, as in a device's name, will do.
func HasBridge(portID string) bool {
	_, err := netlink.LinkByName(deviceName("qbr", portID))
	return err == nil
}

// TapBehind returns the guest's own device, if a port of br-int leads to such a bridge.
func TapBehind(name string) (tap string, ok bool) {
	id, ok := strings.CutPrefix(name, vethPrefix)
	return deviceName("tap", id), ok
}

const vethPrefix = "qvo"

// deviceName returns the name that Nova and Neutron give one of a port's devices.
func deviceName(prefix, portID string) string { return fmt.Sprintf("%s%.11s", prefix, portID) }

// Rules is the host's iptables rules, as they were when they were read.
type Rules struct {
	// filtered holds the devices that Neutron's rules filter, and zones the conntrack zones that they name.
	filtered set.Set[string]
	zones    map[string]uint16
	// unsettled holds the back ends that are not yet as Replace leaves them.
	unsettled map[backEnd]ruleset
}

// Read changes nothing.
func Read(ctx context.Context) (*Rules, error) {
	r := &Rules{filtered: set.Of[string](), zones: map[string]uint16{}, unsettled: map[backEnd]ruleset{}}
	for _, family := range families() {
		found, err := family.read(ctx)
		if err != nil {
			return nil, err
		}
		for b, rules := range found {
			r.filtered.Add(rules.filteredTaps()...)
			maps.Copy(r.zones, rules.zones())
			if rules.bypass()+rules.removeZoneRules()+rules.removeGroupChains() != "" {
				r.unsettled[b] = rules
			}
		}
	}
	return r, nil
}

// Settled reports whether Replace has nothing to do.
func (r *Rules) Settled() bool { return len(r.unsettled) == 0 }

// Bypassed reports whether the guests' packets meet none but our rules. Unused chains may be left.
func (r *Rules) Bypassed() bool {
	for _, rules := range r.unsettled {
		if rules.bypass() != "" {
			return false
		}
	}
	return true
}

// FilteredPorts returns how many ports Neutron's rules filter.
func (r *Rules) FilteredPorts() int { return len(r.filtered) }

// transfers leads the connections in each port's zone to that of its network. Those of departed ports go nowhere.
func (r *Rules) transfers(ports []pipeline.Port) map[uint16]conntrack.Transfer {
	transfers := map[uint16]conntrack.Transfer{}
	for _, zone := range r.zones {
		transfers[zone] = conntrack.Transfer{}
	}
	for _, p := range ports {
		relabel := func(src netip.Addr, old *[4]uint32) [4]uint32 { return firewall.Relabel(p, src, old) }
		transfers[r.zones[deviceName("tap", p.ID)]] = conntrack.Transfer{To: uint16(p.LocalVLAN), Relabel: relabel}
	}
	// Zone 0 is the host's, and the others that low are those of the networks.
	maps.DeleteFunc(transfers, func(zone uint16, _ conntrack.Transfer) bool { return zone <= uint16(pipeline.DeadVLAN) })
	return transfers
}

// CopyConnections tells the flows of these ports, before they are in force, which connections are open and who
// opened them. They would otherwise take the next packet for the first, and drop it if the server speaks first.
func (r *Rules) CopyConnections(ctx context.Context, ports []pipeline.Port, log *logrus.Entry) {
	added, err := conntrack.Kernel{}.Copy(ctx, r.transfers(ports))
	logTransfer(log, added, err)
}

func logTransfer(log *logrus.Entry, added int, err error) {
	log = log.WithField("connections", added)
	if err != nil {
		log.WithError(err).Warn("some connections were not taken over from iptables; they resume when their clients next send")
	} else if added > 0 {
		log.Info("connections taken over from iptables")
	}
}

// Replace lets all that crosses the Linux bridges pass iptables, so every port must have our filter or be shut.
// It takes over the connections that these ports have opened since CopyConnections. If it is cut short at any point,
// the next call finishes the job.
func (r *Rules) Replace(ctx context.Context, ports []pipeline.Port, log *logrus.Entry) error {
	if err := r.apply(ctx, ruleset.bypass); err != nil {
		return err
	}
	added, err := conntrack.Kernel{}.Move(ctx, r.transfers(ports))
	logTransfer(log, added, err)
	if err := r.apply(ctx, ruleset.removeZoneRules); err != nil {
		return err
	}
	if err := r.apply(ctx, ruleset.removeGroupChains); err != nil {
		log.WithError(err).Warn("Neutron's unused iptables chains stay; remove any rule of the host's that leads to them")
	}
	if len(r.filtered) > 0 {
		log.WithField("ports", len(r.filtered)).Info("Neutron's iptables rules removed")
	}
	return nil
}

func (r *Rules) apply(ctx context.Context, script func(ruleset) string) error {
	for b, rules := range r.unsettled {
		if err := b.write(ctx, script(rules)); err != nil {
			return err
		}
	}
	return nil
}
