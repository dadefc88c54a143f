package network

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/rpc/resource"
)

type tunnelKey struct {
	kind   resource.NetworkType
	remote netip.Addr
}

// tunnel is a tunnel port that is wanted, or that exists.
type tunnel struct {
	key tunnelKey
	// name is the port's, and is empty while there is none. A port that we find keeps its name.
	name   string
	ofport flow.OFPort
	// fault is the switch's reason for having no ofport.
	fault string
	// meshed is true if the full mesh includes it, and users holds the networks that name it.
	meshed bool
	users  set.Set[*Network]
	// removing is true once its port has been given up.
	removing bool
}

// tunnels keeps the tunnel ports of br-tun.
type tunnels struct {
	opts  Options
	brTun *topology.Bridge
	// onChange is called for each network that names a tunnel which has changed.
	onChange func(*Network)

	byKey  map[tunnelKey]*tunnel
	byName map[string]*tunnel
	dirty  set.Set[*tunnel]
	// unused holds the tunnels that nothing names, but that stay while more may yet be heard.
	unused set.Set[*tunnel]
	// incomplete holds the networks whose remotes are still coming in.
	incomplete set.Set[*Network]

	// meshDirty means that the Source has news of peers, and meshChanged that floods have to follow.
	meshDirty, meshChanged bool
	meshComplete           map[resource.NetworkType]bool
	offload                bool
}

func newTunnels(opts Options, onChange func(*Network)) *tunnels {
	return &tunnels{
		opts: opts, brTun: opts.Bridges.Tun, onChange: onChange, byKey: map[tunnelKey]*tunnel{}, byName: map[string]*tunnel{},
		dirty: set.Of[*tunnel](), unused: set.Of[*tunnel](), incomplete: set.Of[*Network](), meshComplete: map[resource.NetworkType]bool{},
	}
}

// InvalidateMesh has the Source asked for the peers in the next Sync.
func (m *Manager) InvalidateMesh() { m.tunnels.meshDirty = true }

// SetOffload says whether the switch offloads to hardware, which the tunnel ports' options depend on.
func (m *Manager) SetOffload(offload bool) {
	if offload != m.tunnels.offload {
		m.tunnels.offload = offload
		m.tunnels.invalidate()
	}
}

// Scan takes note of any row that has changed. It may be, or have been, a tunnel port of ours or of the Python agent's.
func (m *Manager) Scan(name string, row vswitch.Port) {
	ts := m.tunnels
	if t := ts.byName[name]; t != nil {
		delete(ts.byName, name)
		ts.setRow(t, vswitch.Port{})
	}
	prefix, _, _ := strings.Cut(name, "-")
	remote, err := netip.ParseAddr(row.Options["remote_ip"])
	key := tunnelKey{resource.NetworkType(prefix), remote}
	if ts.brTun == nil || row.Bridge != ts.brTun.Name() || !key.kind.Tunneled() || err != nil {
		return
	}
	if t := ts.get(key); t.name == "" {
		ts.byName[name] = t
		ts.setRow(t, row)
	}
}

func (ts *tunnels) invalidate() { ts.dirty.Add(slices.Collect(maps.Values(ts.byKey))...) }

func (ts *tunnels) get(key tunnelKey) *tunnel {
	t := ts.byKey[key]
	if t == nil {
		t = &tunnel{key: key, users: set.Of[*Network]()}
		ts.byKey[key] = t
	}
	return t
}

func (ts *tunnels) setRow(t *tunnel, row vswitch.Port) {
	t.name = row.Name
	t.ofport = flow.OFPort(max(row.OFPort, 0))
	t.fault = row.Error
	ts.changed(t)
}

// changed marks a tunnel, and the networks whose flows may name it.
func (ts *tunnels) changed(t *tunnel) {
	ts.dirty.Add(t)
	for n := range t.users {
		ts.onChange(n)
	}
	if !ts.opts.Config.Agent.L2Population {
		ts.meshChanged = true
	}
}

func (ts *tunnels) keepsMesh() bool { return !ts.opts.Config.Agent.L2Population || ts.opts.AllPeers }

// readMesh brings the full mesh in line with the Source.
func (ts *tunnels) readMesh() {
	agent := ts.opts.Config.Agent
	if !ts.meshDirty || !ts.keepsMesh() {
		return
	}
	ts.meshDirty = false
	wanted := set.Of[*tunnel]()
	for _, kind := range agent.TunnelTypes {
		peers, complete := ts.opts.Source.Peers(kind)
		ts.meshComplete[kind] = complete
		for _, peer := range peers {
			if ts.reachable(peer) {
				wanted.Add(ts.get(tunnelKey{kind, peer}))
			}
		}
	}
	for _, t := range ts.byKey {
		if t.meshed != wanted.Has(t) || ts.unused.Has(t) {
			t.meshed = wanted.Has(t)
			ts.changed(t)
		}
	}
}

// reachable reports whether a tunnel from local_ip can lead to remote.
func (ts *tunnels) reachable(remote netip.Addr) bool {
	local := ts.opts.Config.OVS.LocalIP
	return remote.IsValid() && remote != local && remote.Is4() == local.Is4()
}

// use replaces the set of tunnels that a network names.
func (ts *tunnels) use(n *Network, needed set.Set[*tunnel], complete bool) {
	for t := range n.tunnels {
		if needed.Has(t) {
			continue
		}
		delete(t.users, n)
		if len(t.users) == 0 {
			ts.dirty.Add(t)
		}
	}
	for t := range needed {
		if len(t.users) == 0 {
			ts.dirty.Add(t)
		}
		t.users.Add(n)
	}
	n.tunnels = needed
	delete(ts.incomplete, n)
	if !complete {
		ts.incomplete.Add(n)
	}
}

// sync makes the tunnel ports that are wanted, and removes the others once that is certain.
func (ts *tunnels) sync(w *reconcile.Writes) {
	if ts.opts.Config.Agent.L2Population && len(ts.incomplete) == 0 {
		maps.Copy(ts.dirty, ts.unused.Take())
	}
	dirty := ts.dirty.Take()
	if len(dirty) == 0 {
		return
	}
	for t := range dirty {
		ts.decide(t)
		ts.writeEntry(w, t)
		switch {
		case !t.removing:
			if t.name == "" {
				ts.opts.OnTunnel(string(t.key.kind)+" "+t.key.remote.String(), "added")
			}
			w.Before.EnsurePort(ts.portSpec(t))
		case t.name != "":
			w.Before.DeletePort(t.name)
		default:
			delete(ts.byKey, t.key)
		}
	}
	if ts.opts.OnPeers != nil {
		ts.writePeers(w)
	}
	w.Before.Then(func(cfg int, err error) {
		ts.brTun.Wrote(cfg)
		for t := range dirty {
			// A new port that is deleted before the next scan would never be missed.
			if err == nil && t.name == "" && !t.removing {
				ts.dirty.Add(t)
			}
		}
		ts.opts.Tasks.Done("tunnel ports", err, ts.invalidate)
	})
}

// decide works out whether a tunnel stays.
func (ts *tunnels) decide(t *tunnel) {
	agent := ts.opts.Config.Agent
	certain := len(ts.incomplete) == 0 && (ts.meshComplete[t.key.kind] || !ts.keepsMesh())
	possible := slices.Contains(agent.TunnelTypes, t.key.kind) && ts.reachable(t.key.remote)
	wanted := t.meshed || len(t.users) > 0
	t.removing = !possible || !wanted && (certain || t.name == "")
	delete(ts.unused, t)
	if !wanted && !t.removing {
		ts.unused.Add(t)
	}
}

// writeEntry plans the flow that admits what comes out of a tunnel, and the one through which extensions send into it.
func (ts *tunnels) writeEntry(w *reconcile.Writes, t *tunnel) {
	owner := ts.opts.Bridges.Owners.Forwarding
	task := "tunnel " + string(t.key.kind) + " " + t.key.remote.String()
	scope := cookie.Scope{Kind: cookie.Named, ID: task}
	retry := func() { ts.dirty.Add(ts.get(t.key)) }
	if t.usablePort() != 0 {
		entry := []flow.Flow{forwarding.FromPeer(t.key.kind, t.ofport)}
		if ts.opts.OnPeers != nil {
			entry = append(entry, forwarding.ToPeer(t.peer(), t.ofport))
		}
		edit := func(c *flowmgr.Change) error { return c.Set(owner, scope, entry) }
		w.Flows(ts.brTun.Bridge, edit, func(err error) { ts.opts.Tasks.FlowsDone(task, err, retry) })
		return
	}
	w.Always(ts.brTun.Bridge, func(c *flowmgr.Change) { c.Drop(owner, scope) })
	var fault error
	if !t.removing && t.fault != "" {
		fault = errors.New(t.fault)
	}
	ts.opts.Tasks.Done(task, fault, retry)
}

// usablePort returns the ofport that flows may name, or 0. t may be nil.
func (t *tunnel) usablePort() flow.OFPort {
	if t == nil || t.removing {
		return 0
	}
	return t.ofport
}

// meshPorts returns all usable tunnel ports of a kind, sorted.
func (ts *tunnels) meshPorts(kind resource.NetworkType) []flow.OFPort {
	var ports []flow.OFPort
	for _, t := range ts.byName {
		if t.key.kind == kind && t.usablePort() != 0 {
			ports = append(ports, t.ofport)
		}
	}
	slices.Sort(ports)
	return ports
}
