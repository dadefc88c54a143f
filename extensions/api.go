package extensions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	// ErrNoTunnelBridge is RequestTunBr's answer on a host without tunnelling.
	ErrNoTunnelBridge = errors.New("this host has no tunnel bridge, as tunnelling is off; set [agent] tunnel_types")
	// ErrNoBus is Bus's answer on a standalone host.
	ErrNoBus = errors.New("this host runs standalone, and has no message bus")
	// ErrStopped is Do's answer once the agent is stopping.
	ErrStopped = errStopped
)

// errStopped keeps an internal name out of the documentation.
var errStopped = extapi.ErrStopped

// API is one extension's access to the agent. It is safe for concurrent use.
// An extension gets it through [APIConsumer].
type API struct{ sealedHost }

type sealedHost = sealed.Field[extapi.Host[Port]]

func (a *API) host() *extapi.Host[Port] { return sealed.Open(&a.sealedHost) }

func (a *API) wrap(br *flowmgr.Bridge) *bridge.Bridge {
	return sealed.New[bridge.Bridge](flowmgr.Handle{Bridge: br, Owner: a.host().Owner})
}

// RequestIntBr returns the integration bridge, hardened with the extension's cookie.
func (a *API) RequestIntBr() *bridge.Bridge { return a.wrap(a.host().Int) }

// RequestTunBr returns the tunnel bridge, hardened with the extension's cookie, or ErrNoTunnelBridge.
func (a *API) RequestTunBr() (*bridge.Bridge, error) {
	if a.host().Tun == nil {
		return nil, ErrNoTunnelBridge
	}
	return a.wrap(a.host().Tun), nil
}

// RequestPhyBr returns the bridge of a physical network, hardened with the extension's cookie.
func (a *API) RequestPhyBr(physicalNetwork string) (*bridge.Bridge, error) {
	br := a.host().Physical[physicalNetwork]
	if br == nil {
		return nil, fmt.Errorf("physical network %q has no bridge; add it to [ovs] bridge_mappings", physicalNetwork)
	}
	return a.wrap(br), nil
}

// Hook returns the extension's place in a stage. It panics for a stage that is not among its [Needs].
func (a *API) Hook(s Stage) Hook {
	hook, ok := a.host().Hooks[string(s)]
	if !ok {
		panic(fmt.Sprintf("stage %q is not among the extension's Needs", s))
	}
	return Hook{Table: hook.Table, NextTable: hook.Next}
}

// Tables returns the tables that its Needs asked for. Only its own flows lead to them.
func (a *API) Tables() []flow.Table { return slices.Clone(a.host().Tables) }

// Registers returns the numbers of the registers that its Needs asked for, as [flow.Reg] takes them.
func (a *API) Registers() []int { return slices.Clone(a.host().Registers) }

// Punt returns an action, for flows of the integration bridge, that sends a copy of the packet to the
// extension's [PacketHandler], on the account of p and with a tag of up to 64 bytes. The switch and the
// agent both hold each port to the rate in the extension's Needs. Call it from the HandlePort of p.
func (a *API) Punt(ctx context.Context, p Port, tag string) (flow.Action, error) {
	return a.host().Punt(ctx, p, tag)
}

// Port looks up a port that is wired, or being wired. It may be ahead of the extension's own queue.
func (a *API) Port(id string) (Port, bool) { return a.host().Port(id) }

// Ports lists all such ports, by id.
func (a *API) Ports() []Port { return a.host().Ports() }

// Network is a network segment that has ports on this host.
type Network struct {
	resource.Network
	Segment   resource.Segment
	LocalVLAN flow.VLAN
}

// Networks lists the segments of Ports, by local VLAN.
func (a *API) Networks() []Network {
	var networks []Network
	for _, p := range a.Ports() {
		networks = append(networks, p.Network())
	}
	slices.SortStableFunc(networks, func(x, y Network) int { return cmp.Compare(x.LocalVLAN, y.LocalVLAN) })
	return slices.CompactFunc(networks, func(x, y Network) bool { return x.LocalVLAN == y.LocalVLAN })
}

// Host describes this host's configuration.
type Host struct {
	Name string
	// DatapathType is "system" for the kernel's datapath, "netdev" for the userspace one, and "dummy" in tests.
	DatapathType string
	// SecurityGroups is false under the noop firewall.
	SecurityGroups bool
	// PhysicalNetworks lists those that have a bridge.
	PhysicalNetworks []string
	// IntegrationBridge and TunnelBridge are those bridges' names. TunnelBridge is empty when tunnelling is off.
	IntegrationBridge, TunnelBridge string
	// TunnelTypes lists the types of tunnel that this host has, and LocalIP is their address on it.
	TunnelTypes []resource.NetworkType
	LocalIP     netip.Addr
	// StatePath is the agent's folder, in which an extension may keep a file that is named after it.
	StatePath string
	// DryRun is true under --dry-run. The API then changes nothing, and neither should the extension.
	DryRun bool
}

// Host describes this host.
func (a *API) Host() Host {
	cfg := a.host().Config
	h := Host{
		Name: cfg.Host, DatapathType: cfg.OVS.DatapathType, IntegrationBridge: cfg.OVS.IntegrationBridge,
		SecurityGroups: cfg.SecurityGroup.Enforced(), StatePath: cfg.StatePath, DryRun: cfg.DryRun,
	}
	if len(cfg.Agent.TunnelTypes) > 0 {
		h.TunnelBridge = cfg.OVS.TunnelBridge
		h.TunnelTypes = slices.Clone(cfg.Agent.TunnelTypes)
		h.LocalIP = cfg.OVS.LocalIP
	}
	for _, m := range cfg.OVS.BridgeMappings {
		h.PhysicalNetworks = append(h.PhysicalNetworks, m.PhysicalNetwork)
	}
	return h
}

// Bus returns the message bus, for calls and topics of the extension's own, or ErrNoBus.
func (a *API) Bus() (rpc.Bus, error) {
	if a.host().Bus == nil {
		return nil, ErrNoBus
	}
	return a.host().Bus, nil
}

// Do runs f as a callback, and returns when the switch has acknowledged its flow edits. Unlike other
// callbacks it is not tried again: its error, or the switch's, goes to the caller. Do must not be called
// from a callback. Once the agent is stopping, it returns [ErrStopped] at once.
func (a *API) Do(ctx context.Context, f func(context.Context) error) error {
	return a.host().Do(ctx, f)
}

// Resync has HandlePort called again for every port, and returns at once.
func (a *API) Resync() { a.host().Resync() }
