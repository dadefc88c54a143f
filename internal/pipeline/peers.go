package pipeline

import (
	"encoding/binary"
	"net/netip"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The tables of the tunnel bridge through which extensions send to other hosts. It has a StageReturn too.
const (
	// ToPeer outputs a frame to the tunnel that SelectPeer has named.
	ToPeer flow.Table = 120
	// ToAllPeers outputs a frame to every peer of one type. The networks of a full mesh flood by it too.
	ToAllPeers flow.Table = 121
)

// The further tables of the tunnel bridge that follow from its having one port for all peers.
const (
	// KnownPeers lets in what comes from a peer, by the type that SelectType has named.
	KnownPeers flow.Table = 123
	// HeardBy names the type of tunnel by which a sender was last heard.
	HeardBy flow.Table = 124
	// FloodMore holds the rest of a flood that is too long for one flow.
	FloodMore flow.Table = 125
)

// TunnelPortName is that of the tunnel bridge's port for a type.
func TunnelPortName(t resource.NetworkType) string { return "l2agent-" + string(t) }

// The registers that name a tunnel, on the tunnel bridge. The address takes four.
const (
	regTunnelType = 5
	regTunnelPort = 6
	regPeer       = 8
)

var inboundTables = map[resource.NetworkType]flow.Table{resource.GRE: FromGRE, resource.VXLAN: FromVXLAN, resource.Geneve: FromGeneve}

// InboundTable returns the table for what arrives by a type of tunnel. Its number also stands for the type in registers.
func InboundTable(t resource.NetworkType) flow.Table { return inboundTables[t] }

// Peer is the far end of a tunnel.
type Peer struct {
	Type resource.NetworkType
	IP   netip.Addr
}

func (p Peer) String() string { return string(p.Type) + " " + p.IP.String() }

// SelectType returns the action that names a type of tunnel for ToAllPeers.
func SelectType(t resource.NetworkType) flow.Action {
	return flow.SetReg(regTunnelType, uint32(InboundTable(t)))
}

// SelectedType matches what SelectType has set.
func SelectedType(t resource.NetworkType) flow.Condition {
	return flow.Reg(regTunnelType, uint32(InboundTable(t)))
}

// SelectTunnelPort returns the action that names the port for LearnWayBack.
func SelectTunnelPort(port flow.OFPort) flow.Action { return flow.SetReg(regTunnelPort, uint32(port)) }

// tunnelFields returns those for the outer addresses, on an underlay that has this one.
func tunnelFields(ip netip.Addr) (src, dst flow.Field) {
	if ip.Is6() {
		return flow.FieldTunnelIPv6Src, flow.FieldTunnelIPv6Dst
	}
	return flow.FieldTunnelSrc, flow.FieldTunnelDst
}

// TunnelDstOf returns the peer that some actions leave named, if any. The switch may split the address among several.
func TunnelDstOf(actions flow.Actions) netip.Addr {
	var peer netip.Addr
	var wide flow.Value
	for _, action := range actions {
		switch set, _ := action.(flow.SetField); {
		case set.Field == flow.FieldTunnelDst:
			peer = set.Value.IPv4()
		case set.Field == flow.FieldTunnelIPv6Dst && set.Mask == flow.Value{}:
			peer = set.Value.IPv6()
		case set.Field == flow.FieldTunnelIPv6Dst:
			wide = flow.Value{Hi: wide.Hi&^set.Mask.Hi | set.Value.Hi, Lo: wide.Lo&^set.Mask.Lo | set.Value.Lo}
			peer = wide.IPv6()
		}
	}
	return peer
}

// LearnWayBack returns the parts of a learn action by which the learned flow outputs to the peer that has sent the frame.
func LearnWayBack(localIP netip.Addr) []flow.LearnSpec {
	src, dst := tunnelFields(localIP)
	return []flow.LearnSpec{
		{Kind: flow.LearnLoad, Src: src.All(), Dst: dst.All()},
		{Kind: flow.LearnOutput, Src: flow.RegField(regTunnelPort).Bits(0, 15)},
	}
}

// LearnHeardBy returns the parts of a learn action for HeardBy.
func LearnHeardBy(t resource.NetworkType, localIP netip.Addr) []flow.LearnSpec {
	src, _ := tunnelFields(localIP)
	same := func(f flow.Field) flow.LearnSpec {
		return flow.LearnSpec{Kind: flow.LearnMatch, Src: f.All(), Dst: f.All()}
	}
	return []flow.LearnSpec{
		same(src), same(flow.FieldTunnelID), same(flow.FieldEthSrc),
		{Kind: flow.LearnLoad, Dst: flow.RegField(regTunnelType).All(), Value: flow.Uint(uint64(InboundTable(t)))},
	}
}

// SelectPeer returns the actions that name a tunnel for ToPeer.
func SelectPeer(p Peer) flow.Actions {
	actions := flow.Actions{SelectType(p.Type)}
	for i, word := range addressWords(p.IP) {
		actions = append(actions, flow.SetReg(regPeer+i, word))
	}
	return actions
}

// SelectedPeer matches what SelectPeer has set.
func SelectedPeer(p Peer) flow.Match {
	match := flow.Match{SelectedType(p.Type)}
	for i, word := range addressWords(p.IP) {
		match = append(match, flow.Reg(regPeer+i, word))
	}
	return match
}

func addressWords(ip netip.Addr) (words [4]uint32) {
	bytes := ip.As16()
	for i := range words {
		words[i] = binary.BigEndian.Uint32(bytes[4*i:])
	}
	return words
}
