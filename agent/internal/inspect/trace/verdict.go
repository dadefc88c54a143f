package trace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/usertext"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// verdict takes the fate from the switch's outputs, and the reason from the way there.
func (t *tracer) verdict() (fate, why string) {
	p := t.packet
	if t.Paused {
		return control.Dropped, `the switch passes no new traffic while other_config:flow-restore-wait is set; see "agentctl status"`
	}
	if port := p.from.port; port != nil && t.isDown(port.Interface) {
		return control.Dropped, fmt.Sprintf("the link of %s, on %s, is down, so it can send nothing", p.from, port.Interface)
	}
	if port := p.from.port; port != nil && t.tooSmall(port.Interface) != "" {
		return control.Dropped, fmt.Sprintf("%s cannot send it: %s", p.from, t.tooSmall(port.Interface))
	}
	if why := t.noWayIn(); why != "" {
		return control.Dropped, why
	}
	if port := p.next.port; port != nil && t.reaches(port) {
		if why := t.tooSmall(port.Interface); why != "" {
			return control.Dropped, fmt.Sprintf("the flows lead it to %s, but %s", p.next, why)
		}
		if t.isDown(port.Interface) {
			return control.Dropped, fmt.Sprintf("the flows lead it to %s, but the link of %s is down", p.next, port.Interface)
		}
		if !isRouter(port.binding) && !p.endsAt(port) {
			return control.Sent, fmt.Sprintf("to its next hop, %s on %s, which may pass it on", p.next, port.Interface) + t.allowedBy()
		}
		return control.Delivered, fmt.Sprintf("to %s on %s", p.next, port.Interface) + t.allowedBy()
	}
	if port := p.next.port; port != nil && (pipeline.Port{Port: port.binding}).MayBeRemote() && t.exits() != "" {
		return control.Unknown, fmt.Sprintf("it goes %s, where %s was last heard from; trace with --exec to follow it", t.exits(), p.next)
	}
	if ways := t.exits(); p.next.port == nil && ways != "" {
		switch why := t.deadEnd(ways); {
		case why != "" && t.flooded() != "":
			return control.Delivered, t.flooded() + ", but not to other hosts: " + why
		case why != "":
			return control.Dropped, why
		case p.unlocated != "":
			return control.Unknown, "it goes " + ways + ", but " + p.unlocated
		case p.dstMAC == someReceiver:
			return control.Sent, ways + ", but this host knows of no port that has " + p.next.String()
		}
		return control.Sent, ways + t.allowedBy()
	}
	if t.untraceable {
		return control.Unknown, "the switch cannot trace it to the end, as at a select group"
	}
	way := t.mainPath()
	if i := slices.IndexFunc(way, (*lookup).toController); i >= 0 {
		return control.Diverted, "handed to " + describeFlow(way[i])
	}
	switched := slices.ContainsFunc(way, func(l *lookup) bool { return l.bridge == t.brInt && (l.table == pipeline.Switch || l.has("NORMAL")) })
	switch {
	case t.flooded() != "":
		return control.Delivered, t.flooded()
	case len(t.outputs) > 0 && !switched:
		return control.Diverted, "it leaves by " + usertext.List(t.outputs) + ", and does not get to " + p.next.String()
	}
	return control.Dropped, t.whyDropped(way)
}

// flooded is empty unless the packet is a broadcast or multicast that guests on this host get.
func (t *tracer) flooded() string {
	guests := slices.DeleteFunc(slices.Clone(t.outputs), func(name string) bool { return t.rows[name].ExternalIDs[pipeline.PortIDKey] == "" || t.isDown(name) })
	if len(guests) == 0 || t.packet.dstMAC[0]&1 == 0 {
		return ""
	}
	return "flooded to " + usertext.List(guests)
}

// reaches reports whether the packet leaves by a port. A trunk's ports are patch ports, which the datapath does
// not have: for those it must cross to the trunk's bridge, and leave that.
func (t *tracer) reaches(port *localPort) bool {
	row := t.rows[port.Interface]
	if row.Type != "patch" {
		return slices.Contains(t.outputs, port.Interface)
	}
	beyond := t.rows[row.Options["peer"]].Bridge
	crosses := func(l *lookup) bool {
		if l.bridge != beyond || l.parent == nil || l.parent.bridge != t.brInt {
			return false
		}
		if l.parent.has("NORMAL") {
			return t.packet.from.port == nil || t.packet.from.network() == port.binding.NetworkID && port.State == control.PortActive
		}
		return slices.ContainsFunc(t.outputsOf(l.parent), func(out output) bool { return out.Name == row.Name })
	}
	return slices.ContainsFunc(t.lookups, crosses) && slices.ContainsFunc(t.outputs, func(name string) bool { return t.rows[name].Bridge == beyond })
}

// allowedBy names the last rule that let the packet pass.
func (t *tracer) allowedBy() string {
	for _, l := range slices.Backward(t.lookups) {
		if l.bridge == t.brInt && (l.table == pipeline.FirewallRules || l.table == pipeline.FirewallRemoteRules) && !l.Minor {
			return "; " + l.Reason
		}
	}
	return ""
}

func (t *tracer) isTunnel(name string) bool { return isTunnel(t.rows[name]) }

// deadEnd says why the ways out lead nowhere. It is empty if one may lead on.
func (t *tracer) deadEnd(ways string) string {
	uplinks := t.uplinksTaken()
	if len(uplinks) == 0 || slices.ContainsFunc(t.outputs, t.isTunnel) {
		return ""
	}
	if own := t.rows[uplinks[0]]; own.Name != "" && own.Name == own.Bridge && !t.HasAddress(own.Name) {
		return fmt.Sprintf(`no uplink of %s takes it, and this host has no address there; run "agentctl doctor"`, own.Bridge)
	}
	if slices.ContainsFunc(uplinks, func(name string) bool { return !t.isDown(name) && t.tooSmall(name) == "" }) {
		return ""
	}
	if why := t.tooSmall(uplinks[0]); why != "" {
		return fmt.Sprintf("the flows lead it %s, but %s", ways, why)
	}
	return fmt.Sprintf("the flows lead it %s, but that link is down", ways)
}

// noWayIn says why a packet from another host does not get to the switch. It is empty if it may.
func (t *tracer) noWayIn() string {
	p := t.packet
	if len(p.sentTo) > 0 && !slices.Contains(p.sentTo, t.LocalIP) {
		return fmt.Sprintf("the sender's host does not send it to this host, at %s", t.LocalIP)
	}
	if p.from.port != nil || isTunnel(p.in) {
		return ""
	}
	why := fmt.Sprintf(`%s has no uplink for it to arrive by; run "agentctl doctor"`, p.in.Bridge)
	for _, uplink := range t.uplinks(p.in.Bridge) {
		if len(t.Links[uplink.Name]) == 0 {
			return ""
		}
		for _, link := range t.Links[uplink.Name] {
			switch {
			case link.State == vswitch.LinkDown || link.Error != "":
				why = fmt.Sprintf("it cannot arrive, as the link of %s is down", link.Name)
			case t.tooSmall(link.Name) != "":
				why = "it cannot arrive: " + t.tooSmall(link.Name)
			default:
				return ""
			}
		}
	}
	if len(t.uplinks(p.in.Bridge)) == 0 && t.HasAddress(p.in.Bridge) {
		return ""
	}
	return why
}

func (t *tracer) uplinks(bridge string) []vswitch.Port {
	return slices.DeleteFunc(t.Switch.DB.Ports(bridge), func(row vswitch.Port) bool {
		return row.Name == row.Bridge || t.rows[row.Options["peer"]].Bridge == t.brInt
	})
}

// isDown is false for a bond's member, as the switch sends to none that is down.
func (t *tracer) isDown(name string) bool {
	link, _ := t.Links.One(name)
	return link.State == vswitch.LinkDown
}

// tooSmall is empty unless the packet is over the MTU of an interface, which may be a bond's member.
func (t *tracer) tooSmall(name string) string {
	for _, members := range t.Links {
		for _, link := range members {
			if link.Name == name && link.MTU != 0 && link.MTU < t.packet.size {
				return fmt.Sprintf("it has %d bytes, and %s has MTU %d", t.packet.size, name, link.MTU)
			}
		}
	}
	return ""
}

func (t *tracer) uplinksTaken() []string {
	return slices.DeleteFunc(slices.Clone(t.outputs), func(name string) bool {
		row, known := t.rows[name] // A bond's members have no rows.
		physical := t.roles[row.Bridge] == pipeline.Physical && (row.Name != row.Bridge || len(t.outputs) == 1)
		return isTunnel(row) || known && !physical
	})
}

func (t *tracer) exits() string {
	var hosts []string
	for _, peer := range t.peers {
		hosts = append(hosts, peer.String())
	}
	uplinks := t.uplinksTaken()
	var segment resource.Segment
	if port := t.packet.from.port; port != nil {
		segment = port.binding.Segment
	}
	switch {
	case len(hosts) > 0 && (!t.packet.next.host.IsValid() || slices.Contains(hosts, t.packet.next.host.String())):
		return fmt.Sprintf("over %s %d to %s", segment.Type, segment.ID, usertext.Plural("host", hosts))
	case len(uplinks) > 0 && segment.Type == resource.VLAN:
		return fmt.Sprintf("out of %s, on VLAN %d of %s", usertext.List(uplinks), segment.ID, segment.PhysicalNetwork)
	case len(uplinks) > 0:
		return "out of " + usertext.List(uplinks)
	}
	return ""
}

// mainPath returns the lookups that bear on the packet's fate: not those on the side, nor those of the copies
// that are flooded to bridges where its next hop cannot be.
func (t *tracer) mainPath() []*lookup {
	p := t.packet
	return slices.DeleteFunc(slices.Clone(t.lookups), func(l *lookup) bool {
		if l.bridge == t.brInt || l.bridge == p.in.Bridge {
			return t.isSideLookup(l)
		}
		if p.next.port != nil || p.from.port == nil {
			return true
		}
		segment := p.from.port.binding.Segment
		return l.bridge != t.Physical[segment.PhysicalNetwork] && (!segment.Type.Tunneled() || t.roles[l.bridge] != pipeline.Tunnel)
	})
}

func describeFlow(l *lookup) string {
	who := "extension " + l.Owner
	switch {
	case l.Owner == "":
		who = "a foreign flow with cookie " + l.Cookie
	case !l.isOutsideCore():
		who = l.Owner
	}
	return fmt.Sprintf("%s, in table %d of %s: %s", who, l.table, l.bridge, strings.TrimSuffix(fmt.Sprintf("priority=%d,%s", l.priority, l.Match), ","))
}

func (t *tracer) whyDropped(way []*lookup) string {
	p := t.packet
	for _, e := range []end{p.from, p.next} {
		if e.port != nil && e.port.State != control.PortActive {
			return fmt.Sprintf("%s is %s: %s", e, e.port.State, e.port.Reason)
		}
	}
	for _, l := range way {
		switch {
		case l.isOutsideCore() && l.isDeadEnd():
			return "by " + describeFlow(l)
		case l.bridge == t.brInt && l.leadsTo(pipeline.FirewallDropped):
			return l.Reason
		}
	}
	if len(way) == 0 {
		return "the switch takes no packet from " + p.in.Name
	}
	last := way[len(way)-1]
	switch {
	case last.missed && last.parent != nil && last.parent.isOutsideCore():
		return fmt.Sprintf("no flow matches in table %d, where it is sent by %s", last.table, describeFlow(last.parent))
	case last.bridge == t.brInt && last.isDeadEnd() && (last.table == pipeline.MACSpoof || last.table == pipeline.ARPSpoof):
		return last.Reason
	case p.from.port != nil && p.from.port == p.next.port:
		return "the switch sends no packet back to the port that it came from"
	case p.from.port != nil && p.next.port != nil && p.from.network() != p.next.network():
		return fmt.Sprintf("%s is on network %s and %s on network %s; if a router joins them, name it with --via",
			p.from, p.from.network(), p.next, p.next.network())
	case p.next.port == nil && !slices.ContainsFunc(last.lines, isWarning) && (last.has("NORMAL") || last.table == pipeline.Flood || last.table == pipeline.ToAllPeers || last.table == pipeline.Uplink):
		return fmt.Sprintf("no port on this host has %s, and network %s has no way to a host that might", p.next, p.from.network())
	}
	return fmt.Sprintf("in table %d of %s: %s", last.table, last.bridge, last.Reason)
}
