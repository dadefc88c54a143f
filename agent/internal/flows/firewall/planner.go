// Package firewall makes the flows of the openvswitch and iptables_hybrid drivers: security groups and port security.
//
// A rule's flows exist once, however many ports have its group. A port's flow puts the name of each of
// its groups in a register in turn and looks the packet up among the rules; rules that name a remote
// group share its addresses through a conjunction. Every packet of a connection is put to the rules, so
// a change takes effect on open connections without touching conntrack. docs/features/security-groups.md has the
// verdicts, and docs/design/pipeline.md the tables.
//
// The flows are pure functions. A Planner only remembers what it has planned, to say what a change
// alters. It does no I/O and belongs to one goroutine.
package firewall

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// maxGroups bounds a port's groups, each of which costs two of the 4,096 lookups that a packet may have.
const maxGroups = 100

// Groups is the part of source.Source that describes groups.
type Groups interface {
	SecurityGroup(id string) (source.SecurityGroup, bool)
	Members(groupID string) []resource.AddressPair
	AddressGroup(id string) []netip.Prefix
}

// Options configures a Planner.
type Options struct {
	// PermittedEthertypes may be sent and received by filtered ports, besides ARP and IP.
	// Those that CanPermit refuses are ignored.
	PermittedEthertypes []uint16
	// Hybrid gives the verdicts of Neutron's iptables_hybrid driver, under which every such ethertype passes.
	Hybrid bool
	// Kernel is true on the kernel's datapath, whose conntrack hands back no other packet's fragments. A new connection then needs no copy.
	Kernel bool
}

// Planner plans the firewall of one integration bridge. The flows that SetPort and Shared return belong
// in one bundle.
type Planner struct {
	verdicts verdicts
	kernel   bool
	source   Groups

	// lastKnown holds each group in use as the source last gave it, and missing those that it no longer gives.
	lastKnown map[string]source.SecurityGroup
	missing   set.Set[string]

	ports   map[string]portPlan
	usage   map[string]*usage
	groups  map[groupKey]*group
	remotes map[remoteKey]*remote
	ids     conjunctions
	// problems says what is not enforced, by the port, group, rule or remote that it is about.
	problems map[cookie.Scope]string

	dirtyGroups  set.Set[groupKey]
	dirtyRemotes set.Set[remoteKey]
	// pending holds the next result of Shared, and ended the scopes that the last one ended.
	pending map[cookie.Scope][]flow.Flow
	ended   []cookie.Scope
	// resend makes Shared return the unchanged scopes too.
	resend bool
}

// usage is what the ports' own flows know of a group.
type usage struct {
	ports     set.Set[string]
	stateless bool
}

// New returns a Planner with no ports.
func New(opts Options, groups Groups) *Planner {
	return &Planner{
		verdicts: opts.verdicts(), kernel: opts.Kernel, source: groups,
		lastKnown: map[string]source.SecurityGroup{}, missing: set.Of[string](),
		ports: map[string]portPlan{}, usage: map[string]*usage{},
		groups: map[groupKey]*group{}, remotes: map[remoteKey]*remote{},
		ids:         conjunctions{owner: map[conjunction]name{}, adopted: map[name]conjunction{}},
		problems:    map[cookie.Scope]string{},
		dirtyGroups: set.Of[groupKey](), dirtyRemotes: set.Of[remoteKey](),
		pending: map[cookie.Scope][]flow.Flow{},
	}
}

// Adopt recovers the last run's ids from the installed flows. It comes before the first SetPort.
func (d *Planner) Adopt(installed func(...flow.Table) []flow.Flow) {
	d.ids.adopt(installed(pipeline.Anchors))
}

// Base returns the flows that depend on no port.
func (d *Planner) Base() []flow.Flow { return baseFlows(d.verdicts, d.kernel) }

// Stateful is true: these flows use conntrack, with the local VLAN as the zone.
func (d *Planner) Stateful() bool { return true }

// Filters reports whether the port's flows take the frames for it, and deliver those that its rules allow.
func (d *Planner) Filters(p pipeline.Port) bool { return pipeline.Filtered(p.Port) }

// SetPort notes a wired port, filtered or not, and returns its own flows.
func (d *Planner) SetPort(p pipeline.Port) []flow.Flow {
	d.leaveGroups(d.ports[p.ID])
	plan := portPlan{Port: p, verdicts: d.verdicts}
	if pipeline.Filtered(p.Port) {
		d.joinGroups(&plan)
	} else {
		d.setProblem(pipeline.PortScope(p.ID), "")
	}
	d.ports[p.ID] = plan
	return plan.flows()
}

// RemovePort forgets a port, if it is known.
func (d *Planner) RemovePort(id string) {
	d.leaveGroups(d.ports[id])
	d.setProblem(pipeline.PortScope(id), "")
	delete(d.ports, id)
}

// setProblem records what a scope's flows fall short of, or with no text, that they do not.
func (d *Planner) setProblem(s cookie.Scope, text string) {
	if text == "" {
		delete(d.problems, s)
		return
	}
	d.problems[s] = text
}

// Problems says, as of the last call of Shared, what is not enforced.
func (d *Planner) Problems() []string { return slices.Compact(slices.Sorted(maps.Values(d.problems))) }

// joinGroups fills in the port's groups. One stateful group makes the port stateful.
func (d *Planner) joinGroups(p *portPlan) {
	p.groups = slices.Compact(slices.Sorted(slices.Values(p.SecurityGroups)))
	var problem string
	if len(p.groups) > maxGroups {
		problem = fmt.Sprintf("port %s has %d groups, and those after %s allow nothing; give it at most %d",
			p.ID, len(p.groups), p.groups[maxGroups-1], maxGroups)
		p.groups = p.groups[:maxGroups]
	}
	d.setProblem(pipeline.PortScope(p.ID), problem)
	p.stateless = len(p.groups) > 0
	for _, id := range p.groups {
		if d.usage[id] == nil {
			d.usage[id] = &usage{ports: set.Of[string](), stateless: d.isStateless(id)}
		}
		d.usage[id].ports.Add(p.ID)
		p.stateless = p.stateless && d.usage[id].stateless
	}
	for _, id := range p.groups {
		key := groupKey{id, p.stateless}
		if d.groups[key] == nil {
			d.groups[key] = &group{}
			d.dirtyGroups.Add(key)
		}
		d.groups[key].ports++
	}
}

func (d *Planner) leaveGroups(p portPlan) {
	for _, id := range p.groups {
		delete(d.usage[id].ports, p.ID)
		if len(d.usage[id].ports) == 0 {
			delete(d.usage, id)
		}
		key := groupKey{id, p.stateless}
		d.groups[key].ports--
		if d.groups[key].ports == 0 {
			d.dirtyGroups.Add(key)
		}
	}
}

func (d *Planner) isStateless(id string) bool {
	g, known := d.readGroup(id)
	return known && !g.Stateful
}

// readGroup reads a group. The source forgets one as soon as no port of its own has it, while the ports' changes
// may still be on their way here. Until they arrive, the group stays as it was.
func (d *Planner) readGroup(id string) (source.SecurityGroup, bool) {
	g, known := d.source.SecurityGroup(id)
	if known {
		d.lastKnown[id] = g
		delete(d.missing, id)
		return g, true
	}
	d.missing.Add(id)
	g, known = d.lastKnown[id]
	return g, known
}

// Invalidate notes what is to be read again, and returns the ports that need another SetPort.
//
// After a change with All, Shared returns every scope, and ends again those that its last result ended.
// That makes good a result which the switch refused.
func (d *Planner) Invalidate(c source.Change) []string {
	if c.All {
		d.resend = true
		c.SecurityGroups = slices.Collect(maps.Keys(d.usage))
		for key := range d.remotes {
			d.dirtyRemotes.Add(key)
		}
	}
	var ports []string
	// A missing group may be back, if its port's change was undone before it got here.
	for _, id := range slices.AppendSeq(slices.Clone(c.SecurityGroups), maps.Keys(d.missing)) {
		u := d.usage[id]
		if u == nil {
			continue
		}
		for _, key := range []groupKey{{id, false}, {id, true}} {
			if d.groups[key] != nil {
				d.dirtyGroups.Add(key)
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

func (d *Planner) touchRemotes(ids []string, addressGroup bool) {
	for _, id := range ids {
		for _, key := range []remoteKey{{id, addressGroup, false}, {id, addressGroup, true}} {
			if d.remotes[key] != nil {
				d.dirtyRemotes.Add(key)
			}
		}
	}
}
