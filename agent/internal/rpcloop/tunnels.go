package rpcloop

import (
	"crypto/sha1"
	"encoding/base32"
	"encoding/hex"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/blake2b"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/rpc/resource"
)

const defaultVXLANPort = 4789

type tunnelKey struct {
	kind   resource.NetworkType
	remote netip.Addr
}

// portName is Neutron's name for the tunnel's port. The Python agent finds its tunnels by name, and
// hashed IPv6 addresses with SHA-1 before the release 2024.2.
func (l *Loop) portName(k tunnelKey) string {
	prefix := string(k.kind) + "-"
	if k.remote.Is4() {
		return prefix + hex.EncodeToString(k.remote.AsSlice())
	}
	hash := sha1.New()
	if server, ok := l.Source.(interface{ PredatesDalmatian() bool }); ok && !server.PredatesDalmatian() {
		hash, _ = blake2b.New(sha1.Size, nil) // The size is valid.
	}
	hash.Write([]byte(k.remote.String()))
	return prefix + strings.ToLower(base32.StdEncoding.EncodeToString(hash.Sum(nil)))[:maxNameLength-len(prefix)]
}

// tunnel is a tunnel port that is wanted, or that exists.
type tunnel struct {
	key tunnelKey
	// name is the port's, and is empty while there is none. A port that we find keeps its name.
	name string
	port flow.OFPort
	// fault is the switch's reason for having no port number.
	fault string
	// meshed is true if the full mesh includes it, and users holds the networks that name it.
	meshed bool
	users  set[*network]
	// doomed is true once its port has been given up.
	doomed bool
}

type tunnels struct {
	byKey  map[tunnelKey]*tunnel
	byName map[string]*tunnel
	dirty  set[*tunnel]
	// spare holds the tunnels that nothing names, but that stay while more may yet be heard.
	spare set[*tunnel]
	// incomplete holds the networks whose remotes are still coming in.
	incomplete set[*network]

	// meshDirty means that the Source has news of peers, and meshChanged that floods have to follow.
	meshDirty, meshChanged bool
	meshComplete           map[resource.NetworkType]bool
	offload                bool
	// recovered holds what the last run knew of each VLAN's remotes, and installed what it wrote, during
	// the first pass.
	recovered map[flow.VLAN]*knownRemotes
	installed map[flow.VLAN]*forwarding.Remotes
	// inbound holds the text of the flows from tunnels that were found, less their learn actions.
	inbound set[string]
}

func newTunnels() tunnels {
	return tunnels{
		byKey: map[tunnelKey]*tunnel{}, byName: map[string]*tunnel{}, dirty: set[*tunnel]{}, spare: set[*tunnel]{},
		incomplete: set[*network]{}, meshComplete: map[resource.NetworkType]bool{},
	}
}

func (ts *tunnels) get(key tunnelKey) *tunnel {
	t := ts.byKey[key]
	if t == nil {
		t = &tunnel{key: key, users: set[*network]{}}
		ts.byKey[key] = t
	}
	return t
}

func (ts *tunnels) setOffload(offload bool) {
	if offload != ts.offload {
		ts.offload = offload
		for _, t := range ts.byKey {
			ts.dirty.add(t)
		}
	}
}

// scanTunnel takes note of a row that is, or was, a tunnel port of ours or of the Python agent's.
func (l *Loop) scanTunnel(name string, row vswitch.Port) {
	ts := &l.tunnels
	if t := ts.byName[name]; t != nil {
		delete(ts.byName, name)
		l.setTunnelPort(t, vswitch.Port{})
	}
	prefix, _, _ := strings.Cut(name, "-")
	remote, err := netip.ParseAddr(row.Options["remote_ip"])
	key := tunnelKey{resource.NetworkType(prefix), remote}
	if l.brTun == nil || row.Bridge != l.brTun.name || !key.kind.Tunneled() || err != nil {
		return
	}
	if t := ts.get(key); t.name == "" {
		ts.byName[name] = t
		l.setTunnelPort(t, row)
	}
}

func (l *Loop) setTunnelPort(t *tunnel, row vswitch.Port) {
	t.name, t.port, t.fault = row.Name, flow.OFPort(max(row.OFPort, 0)), row.Error
	l.touchTunnel(t)
}

// touchTunnel marks a tunnel, and the networks whose flows may name it.
func (l *Loop) touchTunnel(t *tunnel) {
	l.tunnels.dirty.add(t)
	for n := range t.users {
		l.dirtyRemotes.add(n)
	}
	l.tunnels.meshChanged = l.tunnels.meshChanged || !l.Config.Agent.L2Population
}

// readMesh brings the full mesh, which serves where l2population is off, in line with the Source.
func (l *Loop) readMesh() {
	ts := &l.tunnels
	if !ts.meshDirty || l.Config.Agent.L2Population {
		return
	}
	ts.meshDirty = false
	wanted := set[*tunnel]{}
	for _, kind := range l.Config.Agent.TunnelTypes {
		var peers []netip.Addr
		peers, ts.meshComplete[kind] = l.Source.Peers(kind)
		for _, peer := range peers {
			if l.reachable(peer) {
				wanted.add(ts.get(tunnelKey{kind, peer}))
			}
		}
	}
	for _, t := range ts.byKey {
		if t.meshed != wanted.has(t) || ts.spare.has(t) {
			t.meshed = wanted.has(t)
			l.touchTunnel(t)
		}
	}
}

// reachable reports whether a tunnel from local_ip can lead to remote.
func (l *Loop) reachable(remote netip.Addr) bool {
	local := l.Config.OVS.LocalIP
	return remote.IsValid() && remote != local && remote.Is4() == local.Is4()
}

// syncTunnels makes the tunnel ports that are wanted, and removes the others once that is certain.
func (l *Loop) syncTunnels(w *work) {
	if l.brTun == nil {
		return
	}
	ts := &l.tunnels
	l.readMesh()
	for n := range l.dirtyRemotes {
		l.readRemotes(n)
	}
	if l.Config.Agent.L2Population && len(ts.incomplete) == 0 {
		for t := range take(&ts.spare) {
			ts.dirty.add(t)
		}
	}
	dirty := take(&ts.dirty)
	for t := range dirty {
		l.syncTunnel(w, t)
	}
	if len(dirty) == 0 {
		return
	}
	w.before.then(func(cfg int, err error) {
		l.brTun.cfg = max(l.brTun.cfg, cfg)
		for t := range dirty {
			// A new port that is deleted before the next scan would never be missed.
			if err == nil && t.name == "" && !t.doomed {
				ts.dirty.add(t)
			}
		}
		l.outcome("tunnel ports", err, func() {
			for _, t := range ts.byKey {
				ts.dirty.add(t)
			}
		})
	})
}

func (l *Loop) syncTunnel(w *work, t *tunnel) {
	ts := &l.tunnels
	certain := len(ts.incomplete) == 0
	if !l.Config.Agent.L2Population {
		certain = ts.meshComplete[t.key.kind]
	}
	possible := slices.Contains(l.Config.Agent.TunnelTypes, t.key.kind) && l.reachable(t.key.remote)
	wanted := t.meshed || len(t.users) > 0
	t.doomed = !possible || !wanted && (certain || t.name == "")
	delete(ts.spare, t)
	if !wanted && !t.doomed {
		ts.spare.add(t)
	}

	scope := cookie.Scope{Kind: cookie.Named, ID: "tunnel " + string(t.key.kind) + " " + t.key.remote.String()}
	again := func() { ts.dirty.add(ts.get(t.key)) }
	var fault error
	if t.doomed || t.port == 0 {
		w.remove(l.brTun, func(c *flowmgr.Change) { c.Drop(l.forwardingOwner, scope) })
		if !t.doomed && t.fault != "" {
			fault = errors.New(t.fault)
		}
		l.outcome(scope.ID, fault, again)
	} else {
		entry := []flow.Flow{forwarding.FromPeer(t.key.kind, t.port)}
		w.write(l.brTun, func(c *flowmgr.Change) error { return c.Set(l.forwardingOwner, scope, entry) }, func(err error) {
			l.flowOutcome(scope.ID, err, again)
		})
	}
	switch {
	case !t.doomed:
		w.before.EnsurePort(l.tunnelSpec(t))
	case t.name != "":
		w.before.DeletePort(t.name)
	default:
		delete(ts.byKey, t.key)
	}
}

// tunnelSpec is the port as Neutron makes it, so that neither agent has to change the other's.
func (l *Loop) tunnelSpec(t *tunnel) vswitch.PortSpec {
	agent := l.Config.Agent
	spec := vswitch.PortSpec{Bridge: l.brTun.name, Name: t.name, Type: string(t.key.kind), Options: map[string]string{
		"remote_ip": t.key.remote.String(), "local_ip": l.Config.OVS.LocalIP.String(),
		"in_key": "flow", "out_key": "flow", "df_default": strconv.FormatBool(agent.DontFragment),
	}}
	if t.name == "" {
		spec.Name = l.portName(t.key)
	}
	if !l.tunnels.offload {
		// A mark on the inner packet must not steer the outer one. Offloading hardware cannot clear it.
		spec.Options["egress_pkt_mark"] = "0"
	}
	if t.key.kind == resource.VXLAN && agent.VXLANUDPPort != defaultVXLANPort {
		spec.Options["dst_port"] = strconv.Itoa(int(agent.VXLANUDPPort))
	}
	if t.key.kind == resource.GRE && t.key.remote.Is6() {
		spec.Type, spec.Options["packet_type"] = "ip6gre", "legacy_l2"
	}
	// A host on the kernel datapath drops every GRE packet that has a checksum.
	if agent.TunnelCsum && t.key.kind != resource.GRE {
		spec.Options["csum"] = "true"
	}
	if agent.DSCPInherit {
		spec.Options["tos"] = "inherit"
	} else if agent.DSCP.Set {
		spec.Options["tos"] = strconv.Itoa(int(agent.DSCP.Value) << 2)
	}
	return spec
}
