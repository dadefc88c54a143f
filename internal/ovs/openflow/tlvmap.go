package openflow

import (
	"context"
	"fmt"
	"slices"
)

const (
	subtypeTLVMod, subtypeTLVRequest, subtypeTLVReply = 24, 25, 26

	tlvAdd, tlvDelete = 0, 1
)

// TLVMapping gives a Geneve option the field tun_metadataN, where N is Index.
type TLVMapping struct {
	Class        uint16
	Type, Length uint8
	Index        uint16
}

// EnsureTLVMap adds mappings to the bridge's, in the place of any for the same option or field.
// The switch keeps one that a flow uses.
func (c *Conn) EnsureTLVMap(ctx context.Context, wanted []TLVMapping) error {
	have, err := c.tlvMap(ctx)
	if err != nil {
		return fmt.Errorf("read the TLV map: %w", err)
	}
	for _, want := range wanted {
		if slices.Contains(have, want) {
			continue
		}
		for _, old := range have {
			if old.Index == want.Index || old.Class == want.Class && old.Type == want.Type {
				_ = c.modifyTLVMap(ctx, tlvDelete, old) // If it stays, the addition fails.
			}
		}
		if err := c.modifyTLVMap(ctx, tlvAdd, want); err != nil {
			return fmt.Errorf("map class %#x, type %#x to tun_metadata%d: %w; remove the flows that use the old mapping", want.Class, want.Type, want.Index, err)
		}
	}
	return nil
}

func (c *Conn) modifyTLVMap(ctx context.Context, command uint16, m TLVMapping) error {
	return c.request(ctx, func(xid uint32) []byte {
		b := append(be.AppendUint16(appendNicira(nil, subtypeTLVMod, 16, xid), command), zeros[:6]...)
		b = append(be.AppendUint16(b, m.Class), m.Type, m.Length)
		return append(be.AppendUint16(b, m.Index), 0, 0)
	})
}

func (c *Conn) tlvMap(ctx context.Context) ([]TLVMapping, error) {
	op := c.begin(1, nil)
	defer c.end(op)
	refusals, err := c.exchange(ctx, op, appendNicira(nil, subtypeTLVRequest, 0, op.first))
	if len(refusals) > 0 {
		return nil, refusals[0].err
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.tlvMap, err
}

func (c *Conn) handleTLVReply(msg []byte) error {
	const entriesAt, entrySize = 32, 8
	if len(msg) < entriesAt || (len(msg)-entriesAt)%entrySize != 0 {
		return malformed("TLV map")
	}
	op := c.find(be.Uint32(msg[4:]))
	if op == nil {
		return nil
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	for entry := range slices.Chunk(msg[entriesAt:], entrySize) {
		op.tlvMap = append(op.tlvMap, TLVMapping{Class: be.Uint16(entry), Type: entry[2], Length: entry[3], Index: be.Uint16(entry[4:])})
	}
	return nil
}
