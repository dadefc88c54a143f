// Package topology owns the agent's bridges: their rows, the patch ports between them, the tunnel ports, their flow managers and base
// flows, the owners of flows, and the takeover from the Python agent.
//
// A Topology belongs to the loop's goroutine. Its exported fields do not change after New, and anyone may read them.
package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

var setUpRetries = backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}

// Dialer makes one attempt to reach a bridge.
type Dialer func(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error)

// Options holds what a Topology works with.
type Options struct {
	Config *config.Config
	DB     *vswitch.Switch
	Dial   Dialer
	// Controller is the target of the Controller row that each bridge is to have, if any.
	Controller string
	// StateMark, if set, returns the mark that br-int is to bear, or "" for none.
	StateMark func() string
	// Extensions names the configured extensions, in order.
	Extensions []string
	// OwnBridges holds the bridges that each wants for itself.
	OwnBridges map[string][]string
	// BaseFlows adds others' base flows to the change that has a bridge's own, so that neither is ever there alone.
	BaseFlows func(*flowmgr.Change, *Bridge) error
	// OnRenumbered is called when an outer bridge's patch or tunnel ports have other ofports, and OnLinked when it has become Linked.
	OnRenumbered, OnLinked func(*Bridge)
	Historian              flowmgr.Historian
	Tasks                  *reconcile.Tasks
	// Bell asks for a pass.
	Bell wake.Bell
	Log  *logrus.Entry
}

// Topology is the agent's bridges.
type Topology struct {
	// Tun is nil when tunnelling is off.
	Int, Tun *Bridge
	// Physical is by physical network.
	Physical map[string]*Bridge
	// Own holds the extensions' own bridges.
	Own []*Bridge
	// All has those first, then the outer bridges, and br-int last, which is the order of writing.
	All    []*Bridge
	Owners Owners

	opts Options
	// intExternalIDs holds others' records, to be kept on br-int.
	intExternalIDs map[string]string
	tlvMap         []openflow.TLVMapping
	mark           markState
	ofports        *ofports
	// tunnelPorts holds the ofport for each type, and offload what their options depend on.
	tunnelPorts map[resource.NetworkType]flow.OFPort
	offload     bool
	// tunnelsTried is when the switch was last asked for a tunnel port that it had refused.
	tunnelsTried time.Time
	dirty        bool
	// writable is true once the bridges that are not the Python agent's have been opened for writing.
	writable        bool
	admitExtensions func()
}

// Bridge is a bridge whose flows we manage.
type Bridge struct {
	*flowmgr.Bridge
	Role pipeline.Role

	name string
	// owner names the extension whose own it is, if any.
	owner string
	// outerEnd is the end of the link to br-int that is on this bridge, and intEnd the one on br-int.
	outerEnd, intEnd patch
	// mayConnect is true once the base flows of both bridges cover the link's present ofports.
	mayConnect bool
	// python is true while the flows of the Python agent are left in charge.
	python bool
	// cfg is the OVSDB configuration with our last write to its link or its tunnel ports.
	cfg int

	wasConnected bool
	connections  uint64
}

// Wrote notes a write to OVSDB that the bridge's networks need.
func (br *Bridge) Wrote(cfg int) { br.cfg = max(br.cfg, cfg) }

// Applied reports whether a switch that has applied cfg has all such writes.
func (br *Bridge) Applied(cfg int) bool { return cfg >= br.cfg }

// Poll reports whether the bridge has been reached, or lost, since the last call. It may be both.
// A restart is a new connection that is not the first.
func (br *Bridge) Poll() (reached, lost, restarted bool) {
	connected := br.Connected()
	connections := br.Counters().Connections
	isNew := connections != br.connections
	reached = connected && (isNew || !br.wasConnected)
	lost = br.wasConnected && (isNew || !connected)
	restarted = isNew && br.connections > 0
	br.wasConnected = connected
	br.connections = connections
	return reached, lost, restarted
}

// New checks the switch against the configuration. It writes nothing.
func New(opts Options) (*Topology, error) {
	t := &Topology{opts: opts, Physical: map[string]*Bridge{}, ofports: newOFPorts(), dirty: true}
	t.tunnelPorts = map[resource.NetworkType]flow.OFPort{}
	t.offload = opts.DB.System().HardwareOffload
	if err := t.listBridges(); err != nil {
		return nil, err
	}
	if err := t.allocateOwners(); err != nil {
		return nil, err
	}
	gate := make(chan struct{})
	t.admitExtensions = sync.OnceFunc(func() { close(gate) })
	cfg := opts.Config
	for _, br := range t.All {
		br.Bridge = flowmgr.New(flowmgr.Options{
			Name:            br.name,
			Owners:          slices.Concat(t.Owners.Configured, t.Owners.Removed),
			DeleteForeign:   cfg.Agent.DeleteForeignFlows,
			Packets:         br == t.Int,
			RequestTimeout:  cfg.OVS.OFRequestTimeout,
			ProbeInterval:   cfg.OVS.OFInactivityProbe,
			FlowRestoreWait: opts.DB.FlowRestoreWait,
			OnState:         opts.Bell.Ring,
			Gate:            gate,
			Historian:       opts.Historian,
			RunDir:          cfg.OVS.RunDir,
			Log:             opts.Log,
			Lanes:           t.lanes(br),
			Dial: func(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) {
				conn, err := t.dial(ctx, br.name, h)
				if err == nil {
					t.restoreTLVMap(ctx, br, conn)
				}
				return conn, err
			},
		})
	}
	return t, nil
}

// lanes returns nil for a bridge that may carry other traffic than that of br-int's ports, such as the host's own.
// Its functions run beside the loop.
func (t *Topology) lanes(br *Bridge) *flowmgr.Lanes {
	if br != t.Int && br != t.Tun {
		return nil
	}
	return &flowmgr.Lanes{
		Dial: func(ctx context.Context) (*openflow.Conn, error) {
			return t.opts.Dial(ctx, br.name, openflow.Handlers{})
		},
		Ports:  t.ofports.count,
		Unused: t.admitsNoPort,
	}
}

// admitsNoPort reports whether br-int lets in nothing but what comes from the outer bridges.
func (t *Topology) admitsNoPort() bool {
	// The switch may have committed a bundle that it could no longer acknowledge.
	if !t.Int.Connected() {
		return false
	}
	return t.Int.HasOnlyCoreFlows() && !slices.ContainsFunc(t.Int.Installed(pipeline.Entry), mayAdmitPort)
}

// mayAdmitPort is false for the flows of table 0 that only drop, or that belong to the host as a whole.
func mayAdmitPort(f flow.Flow) bool {
	hostWide := cookie.TagOf(f.Cookie).Kind() == cookie.Global && f.Priority != pipeline.PriorityPortEntry
	return len(f.Actions) > 0 && !hostWide
}

func (o *ofports) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.planned)
}

// listBridges works out the bridges from the configuration. We create no physical bridge, since only the
// operator knows its uplink.
func (t *Topology) listBridges() error {
	ovs := t.opts.Config.OVS
	for _, owner := range t.opts.Extensions {
		for _, name := range t.opts.OwnBridges[owner] {
			t.Own = append(t.Own, &Bridge{name: name, owner: owner, Role: pipeline.Extension})
		}
	}
	t.All = slices.Clone(t.Own)
	var errs []error
	for _, m := range ovs.BridgeMappings {
		if _, exists := t.opts.DB.Bridge(m.Bridge); !exists {
			errs = append(errs, fmt.Errorf("[ovs] bridge_mappings: bridge %s of physical network %s does not exist; "+
				"create it with \"ovs-vsctl add-br %s\", or correct the mapping", m.Bridge, m.PhysicalNetwork, m.Bridge))
		}
		br := &Bridge{
			name: m.Bridge, Role: pipeline.Physical,
			outerEnd: patch{name: patchName("phy-", m.Bridge)}, intEnd: patch{name: patchName("int-", m.Bridge)},
		}
		t.All = append(t.All, br)
		t.Physical[m.PhysicalNetwork] = br
	}
	if len(t.opts.Config.Agent.TunnelTypes) > 0 {
		t.Tun = &Bridge{
			name: ovs.TunnelBridge, Role: pipeline.Tunnel,
			outerEnd: patch{name: ovs.TunPeerPatchPort}, intEnd: patch{name: ovs.IntPeerPatchPort},
		}
		t.All = append(t.All, t.Tun)
	}
	t.Int = &Bridge{name: ovs.IntegrationBridge, Role: pipeline.Integration}
	t.All = append(t.All, t.Int)
	return errors.Join(errs...)
}

// Outer lists the bridges that are linked to br-int.
func (t *Topology) Outer() []*Bridge { return t.All[len(t.Own) : len(t.All)-1] }

// Uplink returns the bridge by which a segment leaves the host, which is nil for a local network.
func (t *Topology) Uplink(s resource.Segment) (*Bridge, error) {
	switch {
	case s.Type == resource.Local:
		return nil, nil
	case s.Type.Tunneled() && !slices.Contains(t.opts.Config.Agent.TunnelTypes, s.Type):
		return nil, fmt.Errorf("this host has no %s tunnels; add %[1]s to [agent] tunnel_types", s.Type)
	case s.Type.Tunneled():
		return t.Tun, nil
	case s.Type != resource.Flat && s.Type != resource.VLAN:
		return nil, fmt.Errorf("network type %q is not supported", s.Type)
	case t.Physical[s.PhysicalNetwork] == nil:
		return nil, fmt.Errorf("physical network %q has no bridge; add it to [ovs] bridge_mappings", s.PhysicalNetwork)
	default:
		return t.Physical[s.PhysicalNetwork], nil
	}
}

// UplinkPort returns br-int's patch port towards a segment, or 0 if there is none.
func (t *Topology) UplinkPort(s resource.Segment) flow.OFPort {
	br, err := t.Uplink(s)
	if err != nil || br == nil {
		return 0
	}
	return br.IntPatch()
}

// Create makes the bridges, with these keys among br-int's external_ids, and waits until the switch has them.
// Some settings wipe a bridge, so this comes before its flows are read.
func (t *Topology) Create(ctx context.Context, intExternalIDs map[string]string) error {
	t.intExternalIDs = intExternalIDs
	for failures := 1; ; failures++ {
		tx := t.opts.DB.Begin()
		if err := t.ensureRows(tx); err != nil {
			return err
		}
		cfg, err := tx.Commit(ctx)
		if err == nil {
			err = t.opts.DB.AwaitApplied(ctx, cfg)
		}
		if err == nil {
			return t.checkTunnelPorts()
		}
		alive := setUpRetries.Sleep(ctx, failures)
		if !alive {
			return fmt.Errorf("setting up the bridges: %w; are ovsdb-server and ovs-vswitchd running?", err)
		}
	}
}

// AwaitConnected waits until each bridge's flow manager, which the caller runs, has read the bridge's flows.
func (t *Topology) AwaitConnected(ctx context.Context) error {
	ovs := t.opts.Config.OVS
	for _, br := range t.All {
		if err := br.AwaitConnected(ctx); err != nil {
			return fmt.Errorf("no OpenFlow connection to %s within [ovs] of_connect_timeout (%s); check that ovs-vswitchd runs, "+
				"and that its sockets are in %s (OVS_RUNDIR)", br.name, ovs.OFConnectTimeout, ovs.RunDir)
		}
	}
	return nil
}

// Backlogged reports whether passes have to wait for a switch that does not answer.
func (t *Topology) Backlogged() bool {
	return slices.ContainsFunc(t.All, func(br *Bridge) bool { return br.Backlogged() })
}

// SendFlows sends the flows of a pass, and waits for each bridge before turning to the next.
func (t *Topology) SendFlows(ctx context.Context, w *reconcile.Writes) {
	for _, br := range t.All {
		w.SendFlows(ctx, br.Bridge)
	}
	t.ofports.publish()
	// By now the switch can judge the extensions' edits, on each bridge that is not the Python agent's.
	t.admitExtensions()
}

// ForgetLostWrites is for a database that was restored or made anew, and whose last configuration is this.
func (t *Topology) ForgetLostWrites(last int) {
	for _, br := range t.All {
		br.cfg = min(br.cfg, last)
	}
}
