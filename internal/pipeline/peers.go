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
	// ToAllPeers outputs a frame to every tunnel of one type.
	ToAllPeers flow.Table = 121
)

// The registers that name a tunnel, on the tunnel bridge. The address takes four.
const (
	regTunnelType = 5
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

// SelectType returns the action that names a type of tunnel for ToAllPeers.
func SelectType(t resource.NetworkType) flow.Action {
	return flow.SetReg(regTunnelType, uint32(InboundTable(t)))
}

// SelectedType matches what SelectType has set.
func SelectedType(t resource.NetworkType) flow.Condition {
	return flow.Reg(regTunnelType, uint32(InboundTable(t)))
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
