package openflow

import (
	"context"
	"fmt"
	"net/netip"
)

const (
	subtypeFlushZone = 29
	subtypeFlush     = 32
)

func appendNicira(b []byte, subtype uint32, bodySize int, xid uint32) []byte {
	return be.AppendUint32(be.AppendUint32(appendHeader(b, typeExperimenter, 16+bodySize, xid), nicira), subtype)
}

// FlushZone forgets the tracked connections of a zone, on the whole datapath.
func (c *Conn) FlushZone(ctx context.Context, zone uint16) error {
	err := c.request(ctx, func(xid uint32) []byte {
		return be.AppendUint64(appendNicira(nil, subtypeFlushZone, 8, xid), uint64(zone))
	})
	if err != nil {
		return fmt.Errorf("flush conntrack zone %d: %w", zone, err)
	}
	return nil
}

// flushable lists TCP, UDP and SCTP. The switch finds an ICMP connection only by its exact id. Never flush by
// address without naming a protocol: on the userspace datapath, ovs-vswitchd 3.1.0 aborts when that meets
// an ICMPv6 connection, which a guest can also make with an IPv4-mapped address.
var flushable = [...]byte{6, 17, 132}

// FlushConnections forgets the TCP, UDP and SCTP connections of a zone that
// were opened from or to addr. The switch walks all connections several times for
// it. Before Open vSwitch 3.1 the error matches ErrUnsupported.
func (c *Conn) FlushConnections(ctx context.Context, zone uint16, addr netip.Addr) error {
	if !addr.IsValid() || addr.WithZone("").Unmap().IsUnspecified() {
		// The switch takes a zero address for "any".
		return fmt.Errorf("flush connections of %s: not a host's address", addr)
	}
	err := c.request(ctx, func(xid uint32) (b []byte) {
		const propOriginalTuple, propZone = 0, 2
		mapped := addr.As16()
		for _, protocol := range flushable {
			for end := range byte(2) { // source, destination
				b = append(appendNicira(b, subtypeFlush, 48, xid), protocol, 0, 0, 0, 0, 0, 0, 0)
				b = append(b, 0, propOriginalTuple, 0, 32, 0, 0, 0, 0, 0, end, 0, 20)
				b = append(append(b, mapped[:]...), zeros[:4]...)
				b = append(b, 0, propZone, 0, 6, byte(zone>>8), byte(zone), 0, 0)
			}
		}
		return b
	})
	if err != nil {
		return fmt.Errorf("flush connections of %s in zone %d: %w", addr, zone, err)
	}
	return nil
}
