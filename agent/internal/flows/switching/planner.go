package switching

import (
	"maps"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Options configures a Planner.
type Options struct {
	// Firewall leads an untagged frame of the operator's through the receiver's filter, and on to pipeline.Switch.
	// If it is set, the firewall also finds the network of what wired ports send.
	Firewall flow.Actions
	// Filters picks the ports to which the firewall itself delivers.
	Filters func(pipeline.Port) bool
	// EgressDirect sends local ports' unicast for an unknown address to the uplink alone.
	EgressDirect bool
	// Snooping is true if the bridge snoops IGMP.
	Snooping bool
	// MACLimit is how many addresses a port, or a network's uplink, may teach the switch. It is at most maxLearned.
	MACLimit uint32
	// Uplink returns the patch port towards a segment, or 0. Invalidate must follow a change of its answer.
	Uplink func(resource.Segment) flow.OFPort
}

// Planner plans the switching of one integration bridge. The flows that SetPort and Updates return belong in one
// bundle with the ports' filters.
type Planner struct {
	opts     Options
	ports    map[string]*pipeline.Port
	networks map[flow.VLAN]*network
	operator map[string]OperatorPort
	problems map[flow.VLAN][]string

	dirty         set.Set[*network]
	dirtyOperator set.Set[string]
}

// New returns a Planner with no ports.
func New(opts Options) *Planner {
	opts.MACLimit = min(opts.MACLimit, maxLearned)
	return &Planner{
		opts: opts, ports: map[string]*pipeline.Port{}, networks: map[flow.VLAN]*network{}, operator: map[string]OperatorPort{},
		problems: map[flow.VLAN][]string{}, dirty: set.Of[*network](), dirtyOperator: set.Of[string](),
	}
}

// SetPort notes a wired port, and returns its own flows.
func (pl *Planner) SetPort(p pipeline.Port) []flow.Flow {
	if old := pl.ports[p.ID]; old != nil && reflect.DeepEqual(*old, p) {
		return pl.portFlows(p)
	}
	pl.RemovePort(p.ID)
	n := pl.networks[p.LocalVLAN]
	if n == nil || n.id != p.NetworkID || n.segment != p.Segment {
		n = &network{id: p.NetworkID, segment: p.Segment, vlan: p.LocalVLAN}
		pl.networks[p.LocalVLAN] = n
	}
	i, _ := n.find(p.OFPort)
	n.ports = slices.Insert(n.ports, i, &p)
	pl.ports[p.ID] = &p
	pl.dirty.Add(n)
	return pl.portFlows(p)
}

// RemovePort forgets a port, if it is known.
func (pl *Planner) RemovePort(id string) {
	p := pl.ports[id]
	if p == nil {
		return
	}
	n := pl.networks[p.LocalVLAN]
	n.ports = slices.DeleteFunc(n.ports, func(other *pipeline.Port) bool { return other == p })
	delete(pl.ports, id)
	pl.dirty.Add(n)
}

// SetOperatorPort notes an interface of the operator's own.
func (pl *Planner) SetOperatorPort(name string, o OperatorPort) {
	pl.operator[name] = o
	pl.dirtyOperator.Add(name)
	pl.invalidateNetworks()
}

// RemoveOperatorPort forgets one, if it is known.
func (pl *Planner) RemoveOperatorPort(name string) {
	if _, known := pl.operator[name]; known {
		delete(pl.operator, name)
		pl.dirtyOperator.Add(name)
		pl.invalidateNetworks()
	}
}

func (pl *Planner) operatorCarries(vlan flow.VLAN) bool {
	for _, o := range pl.operator {
		if o.Carries(vlan) {
			return true
		}
	}
	return false
}

// Invalidate has all that Updates returns made again.
func (pl *Planner) Invalidate() {
	pl.invalidateNetworks()
	for name := range pl.operator {
		pl.dirtyOperator.Add(name)
	}
}

func (pl *Planner) invalidateNetworks() {
	for _, n := range pl.networks {
		pl.dirty.Add(n)
	}
}

// Updates returns the scopes of networks and of the operator's ports that may have changed since the last call.
// A scope with no flows has ended, and comes before any other of its name.
func (pl *Planner) Updates() []pipeline.Update {
	var ended, updates []pipeline.Update
	for n := range pl.dirty.Take() {
		if len(n.ports) == 0 {
			ended = append(ended, n.updates(nil, nil)...)
			pl.forget(n)
			continue
		}
		uplink := pl.opts.Uplink(n.segment)
		holders, problems := pl.holderFlows(n)
		delete(pl.problems, n.vlan)
		if len(problems) > 0 {
			pl.problems[n.vlan] = problems
		}
		updates = append(updates, n.updates(append(pl.networkFlows(n, uplink), holders...), pl.learningFlows(n, uplink))...)
	}
	return slices.Concat(ended, updates, pl.operatorUpdates())
}

func (pl *Planner) forget(n *network) {
	if pl.networks[n.vlan] == n {
		delete(pl.networks, n.vlan)
		delete(pl.problems, n.vlan)
	}
}

func (n *network) updates(flows, learning []flow.Flow) []pipeline.Update {
	segment := pipeline.DescribeSegment(n.segment)
	return []pipeline.Update{
		{Scope: scope(cookie.Network, n.id, segment+", switching"), Flows: flows},
		// The limit on learned flows goes by their cookie, so this scope has the network's own.
		{Scope: cookie.Scope{Kind: cookie.Network, ID: n.id, Part: segment + ", learning"}, Flows: learning},
	}
}

func (pl *Planner) operatorUpdates() []pipeline.Update {
	if len(pl.dirtyOperator) == 0 {
		return nil
	}
	var updates []pipeline.Update
	for name := range pl.dirtyOperator.Take() {
		id := "interface " + name
		switched := pipeline.Update{Scope: scope(cookie.Named, id, "switching")}
		admitted := pipeline.Update{Scope: cookie.Scope{Kind: cookie.Named, ID: id}}
		if o, known := pl.operator[name]; known {
			switched.Flows = o.flows(pl.opts.Firewall)
			admitted.Flows = append(o.learningFlows(pl.opts.MACLimit), pipeline.AdmitLink(o.OFPort))
		}
		updates = append(updates, switched, admitted)
	}

	var numbers []flow.OFPort
	for _, o := range pl.operator {
		numbers = append(numbers, o.OFPort)
	}
	slices.Sort(numbers)
	list := pipeline.Update{Scope: cookie.Scope{Part: "the operator's ports"}}
	if len(numbers) > 0 {
		list.Flows = []flow.Flow{entry(pipeline.OperatorPorts, priorityDefault, nil, forEachPort(pipeline.Receive, numbers...)...)}
	}
	return append(updates, list)
}

// Problems says, as of the last Updates, what the flows fall short of.
func (pl *Planner) Problems() []string {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(pl.problems))...)))
}
