package openflow

import (
	"context"
	"fmt"
)

const (
	typePortMod       = 16
	multipartPortDesc = 13
	portDescSize      = 40
	portModSize       = 32
	// portNoForward is the flag of a port's config under which the switch sends it nothing.
	portNoForward = 1 << 5
)

// portDesc is as much of a port's description as a change to it needs.
type portDesc struct {
	mac    [6]byte
	config uint32
}

// SetOutput says for each of some ports whether the switch may send it frames. It writes only what differs, and
// passes over ports that have gone. The setting lasts until the port is removed or the switch restarts.
func (c *Conn) SetOutput(ctx context.Context, enabled map[uint32]bool) error {
	op := c.begin(1, nil)
	defer c.end(op)
	refusals, err := c.exchange(ctx, op, appendMultipart(nil, multipartPortDesc, 0, op.first))
	if len(refusals) > 0 {
		err = refusals[0].err
	}
	if err != nil {
		return fmt.Errorf("list ports: %w", err)
	}
	var mods []byte
	op.mu.Lock()
	for number, on := range enabled {
		if p, found := op.ports[number]; found && (p.config&portNoForward == 0) != on {
			mods = append(be.AppendUint32(appendHeader(mods, typePortMod, portModSize, op.first), number), zeros[:4]...)
			mods = append(append(mods, p.mac[:]...), zeros[:2]...)
			mods = be.AppendUint32(be.AppendUint32(mods, ^p.config&portNoForward), portNoForward)
		}
	}
	op.mu.Unlock()
	if mods == nil {
		return nil
	}
	if refusals, err = c.exchange(ctx, op, mods); len(refusals) > 0 {
		err = refusals[0].err
	}
	if err != nil {
		return fmt.Errorf("change ports: %w", err)
	}
	return nil
}

func (op *call) deliverPorts(body []byte) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.ports == nil {
		op.ports = map[uint32]portDesc{}
	}
	for len(body) > 0 {
		if len(body) < portDescSize {
			return malformed("port")
		}
		size := int(be.Uint16(body[4:]))
		if size < portDescSize || size > len(body) {
			return malformed("port")
		}
		op.ports[be.Uint32(body)], body = portDesc{[6]byte(body[8:]), be.Uint32(body[32:])}, body[size:]
	}
	return nil
}
