package extensions

import (
	"context"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// PacketHandler is an extension that takes packets from its flows; see [API.Punt].
type PacketHandler interface {
	// HandlePacket is a callback. Ports take turns, so a flood from one does not delay another.
	// A packet is not offered again after a panic.
	HandlePacket(ctx context.Context, p Packet)
}

// Packet is one that an extension's flow has sent to it.
type Packet struct {
	// Port and Tag are those given to API.Punt.
	Port Port
	Tag  string
	// Frame is the whole Ethernet frame, and the handler's to keep.
	Frame []byte
	// Metadata holds the packet's ingress port, registers and conntrack state, where they are not zero.
	Metadata flow.Match
}

// Heading returns the way that a packet from Accepted or Dropped was going.
func (p Packet) Heading() resource.Direction {
	if p.Register(pipeline.RegFirewallFlags)&pipeline.FirewallToGuest != 0 {
		return resource.Ingress
	}
	return resource.Egress
}

// Register returns what a register held when the packet was sent to the extension.
func (p Packet) Register(n int) uint32 {
	value, _, _ := p.Metadata.Lookup(flow.RegField(n))
	return uint32(value.Lo)
}
