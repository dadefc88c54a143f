// Package firewall makes the flows of the openvswitch firewall driver: security groups and port security.
//
// A rule's flows exist once, however many ports have its group. A port's flow puts the name of each of
// its groups in a register in turn and looks the packet up among the rules; rules that name a remote
// group share its addresses through a conjunction. Every packet of a connection is put to the rules, so
// a change takes effect on open connections without touching conntrack. docs/security-groups.md has the
// verdicts, the tables and the limits.
//
// The flows are pure functions. A Driver only remembers what it has planned, to say what a change
// alters. It does no I/O and belongs to one goroutine.
package firewall

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/intent"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// maxGroups bounds a port's groups, each of which costs two of the 4,096 lookups that a packet may have.
const maxGroups = 100

// Groups is the part of intent.Source that describes groups.
type Groups interface {
	SecurityGroup(id string) (intent.SecurityGroup, bool)
	Members(groupID string) []resource.AddressPair
	AddressGroup(id string) []netip.Prefix
}

// Options configures a Driver.
type Options struct {
	// PermittedEthertypes may be sent and received by filtered ports, besides ARP and IP.
	PermittedEthertypes []uint16
	// ExplicitlyEgressDirect sends unicast that is for no local port to Uplink instead of flooding it.
	ExplicitlyEgressDirect bool
	// Uplink returns the patch port of the integration bridge that leads to segments of this type and
	// physical network, or 0 if there is none. Invalidate notices when the answer changes.
	Uplink func(resource.Segment) flow.OFPort
	Log    *logrus.Entry
}

// Driver plans the firewall of one integration bridge. The flows that SetPort and Shared return belong
// in one bundle.
type Driver struct {
	opts   Options
	source Groups

	// described holds each group in use as the source last gave it, and missing those that it no longer gives.
	described map[string]intent.SecurityGroup
	missing   map[string]struct{}

	ports   map[string]portPlan
	usage   map[string]*usage
	groups  map[groupKey]*group
	remotes map[remoteKey]*remote
	ids     conjunctions
	holders holders
	// uplinks holds the answers of Options.Uplink that ports' flows rest on.
	uplinks map[resource.Segment]flow.OFPort

	dirtyGroups  map[groupKey]struct{}
	dirtyRemotes map[remoteKey]struct{}
	// pending holds the next result of Shared, and ended the scopes that the last one ended.
	pending map[cookie.Scope][]flow.Flow
	ended   []cookie.Scope
	// resend makes Shared return the unchanged scopes too.
	resend bool
}

// usage is what the ports' own flows know of a group.
type usage struct {
	ports     map[string]struct{}
	stateless bool
}

// New returns a Driver with no ports.
func New(opts Options, groups Groups) *Driver {
	opts.PermittedEthertypes = slices.DeleteFunc(slices.Clone(opts.PermittedEthertypes), func(t uint16) bool {
		// IPv4, ARP, IPv6 and the VLAN tags would let anything past the filter.
		unsafe := slices.Contains([]uint16{0x0800, 0x0806, 0x86dd, 0x8100, 0x88a8}, t)
		if unsafe {
			opts.Log.WithField("ethertype", flow.EthType(t).String()).Warn("permitted_ethertypes cannot exempt IP, ARP or tagged frames; remove the entry")
		}
		return unsafe
	})
	return &Driver{
		opts: opts, source: groups,
		described: map[string]intent.SecurityGroup{}, missing: map[string]struct{}{},
		ports: map[string]portPlan{}, usage: map[string]*usage{},
		groups: map[groupKey]*group{}, remotes: map[remoteKey]*remote{},
		ids:     conjunctions{owner: map[conjunction]name{}, adopted: map[name]conjunction{}},
		holders: holders{}, uplinks: map[resource.Segment]flow.OFPort{},
		dirtyGroups: map[groupKey]struct{}{}, dirtyRemotes: map[remoteKey]struct{}{},
		pending: map[cookie.Scope][]flow.Flow{},
	}
}

// Adopt recovers the last run's ids from the installed flows. It comes before the first SetPort.
func (d *Driver) Adopt(installed func(...flow.Table) []flow.Flow) {
	d.ids.adopt(installed(pipeline.Anchors))
	d.holders.adopt(installed(pipeline.FirewallHolders))
}

// Base returns the flows that depend on no port. Alone, they change the fate of no packet.
func (d *Driver) Base() []flow.Flow { return baseFlows(d.opts.PermittedEthertypes) }

// Stateful is true: these flows use conntrack, with the local VLAN as the zone.
func (d *Driver) Stateful() bool { return true }

// SetPort notes a wired port, filtered or not, and returns its own flows.
func (d *Driver) SetPort(p pipeline.Port) []flow.Flow {
	old := d.ports[p.ID]
	d.leaveGroups(old)
	plan := portPlan{Port: p, direct: d.opts.ExplicitlyEgressDirect}
	if plan.direct && d.opts.Uplink != nil {
		way := wayOut(p.Segment)
		if _, asked := d.uplinks[way]; !asked {
			d.uplinks[way] = d.opts.Uplink(way)
		}
		plan.uplink = d.uplinks[way]
	}
	var macs []resource.MAC
	if pipeline.Filtered(p.Port) {
		d.joinGroups(&plan)
		macs = pipeline.PairMACs(p.Port)
	}
	plan.held = d.hold(p, macs, old.held)
	d.ports[p.ID] = plan
	return plan.flows()
}

// RemovePort forgets a port, if it is known.
func (d *Driver) RemovePort(id string) {
	old := d.ports[id]
	d.leaveGroups(old)
	d.hold(old.Port, nil, old.held)
	delete(d.ports, id)
}

// hold returns the port's slots for macs, keeping those that it had and releasing the rest.
func (d *Driver) hold(p pipeline.Port, macs []resource.MAC, had []holding) []holding {
	var held []holding
	for _, h := range had {
		if i := slices.Index(macs, h.mac); i >= 0 && h.vlan == p.LocalVLAN {
			held, macs = append(held, h), slices.Delete(macs, i, i+1)
		} else {
			d.holders.release(h)
		}
	}
	for _, mac := range macs {
		if h, ok := d.holders.take(station{p.LocalVLAN, mac}, p.OFPort); ok {
			held = append(held, h)
		} else {
			d.opts.Log.WithFields(logrus.Fields{"port": p.ID, "mac": mac.String(), "limit": maxHolders}).
				Error("too many local ports share a MAC address; this one receives nothing for it")
		}
	}
	return held
}

// joinGroups fills in the port's groups. One stateful group makes the port stateful.
func (d *Driver) joinGroups(p *portPlan) {
	p.groups = slices.Compact(slices.Sorted(slices.Values(p.SecurityGroups)))
	if len(p.groups) > maxGroups {
		d.opts.Log.WithFields(logrus.Fields{"port": p.ID, "groups": p.groups[maxGroups:], "limit": maxGroups}).
			Error("the port has too many security groups; these allow nothing")
		p.groups = p.groups[:maxGroups]
	}
	p.stateless = len(p.groups) > 0
	for _, id := range p.groups {
		if d.usage[id] == nil {
			d.usage[id] = &usage{ports: map[string]struct{}{}, stateless: d.isStateless(id)}
		}
		d.usage[id].ports[p.ID] = struct{}{}
		p.stateless = p.stateless && d.usage[id].stateless
	}
	for _, id := range p.groups {
		key := groupKey{id, p.stateless}
		if d.groups[key] == nil {
			d.groups[key], d.dirtyGroups[key] = &group{}, struct{}{}
		}
		d.groups[key].ports++
	}
}

func (d *Driver) leaveGroups(p portPlan) {
	for _, id := range p.groups {
		if delete(d.usage[id].ports, p.ID); len(d.usage[id].ports) == 0 {
			delete(d.usage, id)
		}
		key := groupKey{id, p.stateless}
		if d.groups[key].ports--; d.groups[key].ports == 0 {
			d.dirtyGroups[key] = struct{}{}
		}
	}
}

func (d *Driver) isStateless(id string) bool {
	g, known := d.describe(id)
	return known && !g.Stateful
}

// describe reads a group. The source forgets one as soon as no port of its own has it, while the ports' changes
// may still be on their way here. Until they arrive, the group stays as it was.
func (d *Driver) describe(id string) (intent.SecurityGroup, bool) {
	g, known := d.source.SecurityGroup(id)
	if known {
		d.described[id] = g
		delete(d.missing, id)
		return g, true
	}
	d.missing[id] = struct{}{}
	g, known = d.described[id]
	return g, known
}

// Invalidate notes what is to be read again, and returns the ports that need another SetPort.
//
// After a change with All, Shared returns every scope, and ends again those that its last result ended.
// That makes good a result which the switch refused.
func (d *Driver) Invalidate(c intent.Change) []string {
	if c.All {
		d.resend = true
		c.SecurityGroups = slices.Collect(maps.Keys(d.usage))
		for key := range d.remotes {
			d.dirtyRemotes[key] = struct{}{}
		}
	}
	ports := d.relinked()
	// A missing group may be back, if its port's change was undone before it got here.
	for _, id := range slices.AppendSeq(slices.Clone(c.SecurityGroups), maps.Keys(d.missing)) {
		u := d.usage[id]
		if u == nil {
			continue
		}
		for _, key := range []groupKey{{id, false}, {id, true}} {
			if d.groups[key] != nil {
				d.dirtyGroups[key] = struct{}{}
			}
		}
		if now := d.isStateless(id); now != u.stateless {
			u.stateless = now
			ports = slices.AppendSeq(ports, maps.Keys(u.ports))
		}
	}
	d.touchRemotes(c.Members, false)
	d.touchRemotes(c.AddressGroups, true)
	slices.Sort(ports)
	return slices.Compact(ports)
}

func wayOut(s resource.Segment) resource.Segment {
	return resource.Segment{Type: s.Type, PhysicalNetwork: s.PhysicalNetwork}
}

// relinked returns the ports whose uplink has a new number.
func (d *Driver) relinked() []string {
	var ports []string
	for way, was := range d.uplinks {
		if d.uplinks[way] = d.opts.Uplink(way); d.uplinks[way] == was {
			continue
		}
		for id, p := range d.ports {
			if wayOut(p.Segment) == way {
				ports = append(ports, id)
			}
		}
	}
	return ports
}

func (d *Driver) touchRemotes(ids []string, addressGroup bool) {
	for _, id := range ids {
		for _, key := range []remoteKey{{id, addressGroup, false}, {id, addressGroup, true}} {
			if d.remotes[key] != nil {
				d.dirtyRemotes[key] = struct{}{}
			}
		}
	}
}
