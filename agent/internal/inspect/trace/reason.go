package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/inspect/drops"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/usertext"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// filter is where a packet stands in the firewall.
type filter struct {
	port      *localPort
	direction resource.Direction
	// tried counts the searches among rules. The port's groups are tried in order, and then once more for
	// their rules with remote groups.
	tried int
}

func (t *tracer) advance(f filter, l *lookup) filter {
	if l.bridge != t.brInt {
		return f
	}
	switch l.table {
	case pipeline.FirewallSource, pipeline.ARPSpoof, pipeline.MACSpoof:
		return filter{port: t.packet.from.port, direction: resource.Egress}
	case pipeline.FirewallIngress:
		return filter{port: t.portOf(l.parent), direction: resource.Ingress}
	case pipeline.FirewallGroups:
		f.port, f.tried = cmp.Or(t.portOf(l), f.port), 0
	case pipeline.FirewallRules, pipeline.FirewallRemoteRules:
		f.tried++
	}
	return f
}

func (t *tracer) portOf(l *lookup) *localPort {
	if l == nil {
		return nil
	}
	return t.ports[l.Port]
}

func (f filter) portName() string {
	if f.port == nil {
		return "a port that the agent does not know"
	}
	return "port " + f.port.ID
}

func (t *tracer) groupName(id string) string {
	g, _ := t.Source.SecurityGroup(id)
	return control.Group{ID: id, Name: g.Name}.String()
}

func (l *lookup) has(prefixes ...string) bool {
	return slices.ContainsFunc(l.lines, func(line string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
	})
}

// leadsTo reports whether the lookup's flow searches a table.
func (l *lookup) leadsTo(table flow.Table) bool {
	return slices.Contains(l.lines, resubmitTo(table))
}

func resubmitTo(table flow.Table) string { return fmt.Sprintf("resubmit(,%d)", table) }

func (l *lookup) toController() bool { return l.has("CONTROLLER", "controller") }

// isDeadEnd reports whether the lookup does nothing further with the packet.
func (l *lookup) isDeadEnd() bool {
	return !l.toController() && !l.has("resubmit", "goto_table", "output", "NORMAL", "LOCAL", "IN_PORT", "FLOOD", "ALL", "group", "-> A clone")
}

// isSideLookup reports whether a lookup is made on the side, so that the packet goes on whatever comes of it.
func (t *tracer) isSideLookup(l *lookup) bool {
	for ; l != nil; l = l.parent {
		if l.bridge == t.brInt && slices.Contains([]flow.Table{
			pipeline.FirewallGroups, pipeline.FirewallCommit, pipeline.FirewallOpener, pipeline.FirewallTuple, pipeline.FirewallAccepted, pipeline.FirewallDropped,
			pipeline.LearnSource, pipeline.Learned, pipeline.OperatorPorts,
		}, l.table) {
			return true
		}
	}
	return false
}

// isOutsideCore reports whether the lookup hit a flow that is not the core's.
func (l *lookup) isOutsideCore() bool { return !l.missed && !pipeline.IsCoreOwner(l.Owner) }

// reason says why a lookup went as it did, and whether it only passes the packet on.
func (t *tracer) reason(l *lookup) (text string, minor bool) {
	switch {
	case l.isOutsideCore():
		text = t.effect(l)
		if len(l.Serves) > 0 {
			text += ", for " + l.Serves[0]
		}
	case l.Owner == pipeline.DVROwner:
		text = t.routerReason(l)
	case l.bridge == t.brInt:
		text = t.integrationReason(l)
	default:
		text = t.outerReason(l)
	}
	if text == "" {
		text = t.effect(l)
		minor = t.isSideLookup(l) || !l.isDeadEnd() && !l.has("output", "NORMAL", "IN_PORT") &&
			pipeline.IsCoreOwner(l.Owner)
	}
	if l.State == string(flowmgr.Stale) {
		return text + " (a stale flow)", false
	}
	return text, minor
}

// effect describes any flow by what it does.
func (t *tracer) effect(l *lookup) string {
	var parts []string
	if l.has("meter") {
		parts = append(parts, "rate-limited")
	}
	if l.has("ct(") {
		parts = append(parts, "through conntrack")
	}
	if l.toController() {
		parts = append(parts, "handed to "+cmp.Or(l.Owner, "a controller"))
	}
	if l.has("NORMAL") {
		parts = append(parts, "switched by its MAC address")
	}
	if l.has("IN_PORT") {
		parts = append(parts, "sent back to where it came from")
	}
	var outputs []string
	for _, out := range t.outputsOf(l) {
		outputs = append(outputs, out.String())
	}
	if len(outputs) > 0 {
		parts = append(parts, "output to "+usertext.List(outputs))
	}
	for _, line := range l.lines {
		if isWarning(line) && !strings.Contains(line, "side effects") || l.has("NORMAL") && strings.Contains(line, "learned") && isRemark(line) {
			parts = append(parts, strings.TrimLeft(line, "-> "))
		}
	}
	switch {
	case l.missed:
		return "no flow matches"
	case len(parts) > 0:
		return strings.Join(parts, "; ")
	case l.isDeadEnd():
		return "goes no further"
	}
	return "passed on"
}

// integrationReason is empty for the lookups that need no more words than effect has.
func (t *tracer) integrationReason(l *lookup) string {
	p, f := t.packet, l.filter
	if l.leadsTo(pipeline.FirewallDropped) || l.isDeadEnd() && (l.table == pipeline.ARPSpoof || l.table == pipeline.MACSpoof) {
		return t.dropReason(l)
	}
	switch l.table {
	case pipeline.Entry:
		switch {
		case l.isDeadEnd() && p.from.port != nil && l.parent == nil:
			return p.from.String() + " is not let in"
		case l.isDeadEnd():
			return "no network of this host has its VLAN"
		case l.Port != "":
			return "port " + l.Port + " is wired, and is let in"
		case l.Network != "":
			return "its VLAN is that of network " + l.Network
		}
	case pipeline.MACSpoof:
		return fmt.Sprintf("port security: %s is %s's own", p.srcMAC, f.portName())
	case pipeline.FirewallSource:
		if l.leadsTo(pipeline.FirewallEgress) {
			return fmt.Sprintf("port security: %s at %s is %s's own", p.src, p.srcMAC, f.portName())
		} else if l.leadsTo(pipeline.LocalDelivery) {
			return f.portName() + " is not filtered"
		}
	case pipeline.FirewallUnaddressed, pipeline.FirewallEgress:
		if l.leadsTo(pipeline.LocalDelivery) {
			return "every guest may send this, whatever its rules"
		}
	case pipeline.FirewallIngress:
		if l.leadsTo(pipeline.Delivery) {
			return "every guest may receive this, whatever its rules"
		}
	case pipeline.Transient, pipeline.LocalDelivery:
		if l.leadsTo(pipeline.FirewallIngress) {
			return fmt.Sprintf("%s is the MAC address of port %s", p.dstMAC, l.Port)
		}
	case pipeline.FirewallTrack:
		if l.has("ct(") {
			return "looked up in conntrack, and taken as a new connection"
		}
	case pipeline.FirewallRules, pipeline.FirewallRemoteRules:
		return t.allowReason(l)
	case pipeline.FirewallCommit:
		if l.has("ct(") {
			return "recorded in conntrack, so that replies are let back"
		}
	}
	return ""
}

// allowReason names the rule that a lookup found.
func (t *tracer) allowReason(l *lookup) string {
	f := l.filter
	if len(l.scopes) == 0 || l.scopes[0].Kind == cookie.Global {
		return ""
	}
	s := l.scopes[0]
	if l.table == pipeline.FirewallRules {
		_, rule, _ := strings.Cut(s.Part, "rule ")
		return fmt.Sprintf("%s rule %s of group %s allows %s", f.direction, rule, t.groupName(s.ID), t.packet.service())
	}
	// The flows of a remote group serve all rules that name it.
	remote, group := s.ID, f.portName()
	if s.Kind == cookie.SecurityGroup {
		remote = "group " + t.groupName(s.ID)
	}
	if f.port != nil && len(f.port.binding.SecurityGroups) > 0 && f.tried > 0 {
		groups := f.port.binding.SecurityGroups
		group = "group " + t.groupName(groups[(f.tried-1)%len(groups)])
	}
	return fmt.Sprintf("an %s rule of %s allows %s for members of %s", f.direction, group, t.packet.service(), remote)
}

// dropReason says why port security or the firewall drops the packet at l.
func (t *tracer) dropReason(l *lookup) string {
	p := t.packet
	r := drops.Refusal{Table: l.table, Direction: l.filter.direction, Packet: drops.Packet{SrcMAC: p.srcMAC, Src: p.src, Dst: p.dst, Service: p.service()}}
	if l.filter.port != nil {
		r.PortID = l.filter.port.ID
	}
	return r.Reason(t.Source)
}

// outerReason is integrationReason for the tunnel bridge and the physical ones.
func (t *tracer) outerReason(l *lookup) string {
	if t.roles[l.bridge] == pipeline.Physical {
		if l.isDeadEnd() {
			return "its network is not on this bridge"
		} else if l.Network != "" {
			return "given the VLAN of network " + l.Network + "; " + t.effect(l)
		}
		return ""
	}
	switch l.table {
	case pipeline.KnownPeers:
		if l.isDeadEnd() {
			return fmt.Sprintf("%s is no peer of this host", t.packet.arrivesFrom)
		}
		return fmt.Sprintf("%s is a peer of this host", t.packet.arrivesFrom)
	case pipeline.FromGRE, pipeline.FromVXLAN, pipeline.FromGeneve:
		if l.isDeadEnd() {
			return "no network of this host has its tunnel id"
		}
		return "its tunnel id is that of network " + l.Network
	case pipeline.Unicast:
		if l.has("output") {
			return "the host of " + t.packet.dstMAC.String() + " is known; " + t.effect(l)
		}
	case pipeline.Flood:
		if l.isDeadEnd() {
			return "its network has no tunnel to flood to"
		}
		return "flooded to the network's other hosts; " + t.effect(l)
	case pipeline.ToAllPeers:
		if l.isDeadEnd() {
			return "this host has no peer to flood to"
		}
	}
	return ""
}
