package extensions

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// ErrNoL2Population is RemotePorts' answer on a host that the server does not tell of other hosts' ports.
var ErrNoL2Population = errors.New("the server does not say where other hosts' ports are; set [agent] l2_population")

// Reach says which other hosts an extension sends to and receives from.
type Reach int

const (
	// NoPeers is for an extension that leaves the tunnels to the agent.
	NoPeers Reach = iota
	// NetworkPeers are the hosts that the agent has tunnels to anyway. With l2population, those are the ones that
	// share a network with this host.
	NetworkPeers
	// AllPeers has the agent keep a tunnel to every host. Both ends of a tunnel have to keep it.
	AllPeers
)

// Peer is another host, as one type of tunnel reaches it. Its methods are for flows of the tunnel bridge, and name no
// port number, so those flows hold while tunnels come and go. They need [Needs.Peers].
type Peer struct {
	// Type is one of Host.TunnelTypes.
	Type resource.NetworkType
	// IP is that host's local_ip.
	IP netip.Addr
}

// Send returns the action that sends a copy of the frame to p, with key as its VNI or GRE key. It sends nothing while
// there is no tunnel to p. To answer whichever peer has sent the frame, output to [flow.PortIn].
func (p Peer) Send(key uint32) flow.Action {
	return sendBy(pipeline.ToPeer, key, pipeline.SelectPeer(pipeline.Peer(p))...)
}

// SendToAll is [Peer.Send] for every peer of one type. It sends nothing of a frame that came by that type, which would loop.
func SendToAll(t resource.NetworkType, key uint32) flow.Action {
	return sendBy(pipeline.ToAllPeers, key, pipeline.SelectType(t))
}

func sendBy(table flow.Table, key uint32, selection ...flow.Action) flow.Action {
	return flow.Clone{Actions: append(selection, flow.SetTunnelID(uint64(key)), flow.Resubmit{Table: table})}
}

// From matches, in FromTunnels, the frames that p has sent.
func (p Peer) From() flow.Match { return flow.Match{OverTunnel(p.Type), flow.TunnelSrc(p.IP)} }

// OverTunnel matches, in FromTunnels, the frames that came by one type of tunnel. Each type has its own keys.
func OverTunnel(t resource.NetworkType) flow.Condition {
	return pipeline.ReturnsTo(pipeline.InboundTable(t))
}

// LearnWayBack returns the last parts of a learn action in FromTunnels, by which the learned flow outputs to the peer that has sent the frame.
func (a *API) LearnWayBack() []flow.LearnSpec {
	return pipeline.LearnWayBack(a.host().Config.OVS.LocalIP)
}

// Peers lists the tunnels that are up, by address. It is empty without [Needs.Peers].
func (a *API) Peers() []Peer {
	var peers []Peer
	for _, p := range a.host().OtherHosts.Peers() {
		peers = append(peers, Peer(p))
	}
	return peers
}

// PeerHandler is an extension that follows [API.Peers].
type PeerHandler interface {
	// HandlePeers is a callback. It is called at the start, once [API.Ports] has all that were there and before
	// the extension counts as synced, and then when the list may have changed.
	HandlePeers(ctx context.Context) error
}

// RemotePort is a port of another host.
type RemotePort struct {
	MAC  resource.MAC
	IPs  []netip.Addr
	Peer Peer
}

// RemotePorts is what other hosts have on a network.
type RemotePorts struct {
	// Ports is sorted by MAC address.
	Ports []RemotePort
	// Complete is false while more may be on its way, as after a start. An extension that must lose no flow
	// in a restart waits for it in [SyncReporter].
	Complete bool
}

// RemotePorts returns the other hosts' ports on a network, or [ErrNoL2Population]. The agent knows them only for the
// tunnel networks among [API.Networks]; any other has none.
func (a *API) RemotePorts(networkID string) (RemotePorts, error) {
	host := a.host()
	if host.Config.Standalone.Path == "" && !host.Config.Agent.L2Population {
		return RemotePorts{}, ErrNoL2Population
	}
	ports := a.Ports()
	i := slices.IndexFunc(ports, func(p Port) bool { return p.NetworkID == networkID && p.Segment.Type.Tunneled() })
	if i < 0 {
		return RemotePorts{Complete: true}, nil
	}
	told := host.OtherHosts.Remotes(networkID)
	found := RemotePorts{Complete: told.Complete}
	for n, entry := range told.FDB {
		if n == 0 || entry.MAC != told.FDB[n-1].MAC {
			found.Ports = append(found.Ports, RemotePort{MAC: entry.MAC, Peer: Peer{Type: ports[i].Segment.Type, IP: entry.Endpoint}})
		}
		if last := &found.Ports[len(found.Ports)-1]; entry.IP.IsValid() {
			last.IPs = append(last.IPs, entry.IP)
		}
	}
	return found, nil
}

// RemotePortHandler is an extension that follows [API.RemotePorts].
type RemotePortHandler interface {
	// HandleRemotePorts is a callback. It is called when the answer for a network may have changed, which includes
	// the coming and going of its ports on this host.
	HandleRemotePorts(ctx context.Context, networkID string) error
}

// TunnelTables returns the tables of the tunnel bridge that its Needs asked for. Only its own flows lead to them.
func (a *API) TunnelTables() []flow.Table { return slices.Clone(a.host().TunnelTables) }

// GeneveOption names an option with four bytes of data in the header of Geneve.
type GeneveOption struct {
	Class uint16
	Type  uint8
}

// GeneveFields returns a field for each of [Needs.GeneveOptions], for flows of the tunnel bridge and of the extension's own.
// A frame leaves by a Geneve tunnel with the options whose fields have been set. No field crosses a patch port.
func (a *API) GeneveFields() []flow.Field { return slices.Clone(a.host().GeneveFields) }
