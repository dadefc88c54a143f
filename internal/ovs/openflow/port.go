package openflow

import (
	"context"
	"fmt"
	"strings"
)

const (
	typePortMod       = 16
	multipartPortDesc = 13
	portDescSize      = 40
	portModSize       = 32
	// portBlocked is the flags NO_RECV and NO_FWD, under which the switch takes nothing from a port and sends it nothing.
	portBlocked = 1<<2 | 1<<5
)

// portDesc is as much of a port's description as we use.
type portDesc struct {
	name   string
	mac    [6]byte
	config uint32
}

// OpenPorts clears the flags NO_RECV and NO_FWD of some ports. It passes over those that have gone.
func (c *Conn) OpenPorts(ctx context.Context, numbers []uint32) error {
	op := c.begin(1, nil)
	defer c.end(op)
	if err := c.listPorts(ctx, op, numbers); err != nil {
		return err
	}
	var mods []byte
	op.mu.Lock()
	for number, p := range op.ports {
		if p.config&portBlocked != 0 {
			mods = append(be.AppendUint32(appendHeader(mods, typePortMod, portModSize, op.first), number), zeros[:4]...)
			mods = append(append(mods, p.mac[:]...), zeros[:2]...)
			mods = be.AppendUint32(be.AppendUint32(mods, 0), portBlocked)
		}
	}
	op.mu.Unlock()
	if mods == nil {
		return nil
	}
	refusals, err := c.exchange(ctx, op, mods)
	if len(refusals) > 0 {
		err = refusals[0].err
	}
	if err != nil {
		return fmt.Errorf("change ports: %w", err)
	}
	return nil
}

// MaxPortName is the length to which OpenFlow cuts a port's name.
const MaxPortName = 15

// PortNames returns the names of those of some ports that the bridge has.
func (c *Conn) PortNames(ctx context.Context, numbers []uint32) (map[uint32]string, error) {
	op := c.begin(1, nil)
	defer c.end(op)
	if err := c.listPorts(ctx, op, numbers); err != nil {
		return nil, err
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	names := map[uint32]string{}
	for number, p := range op.ports {
		if p.name != "" {
			names[number] = p.name
		}
	}
	return names, nil
}

// listPorts describes some ports in op.ports. The switch can only list them all.
func (c *Conn) listPorts(ctx context.Context, op *call, numbers []uint32) error {
	op.mu.Lock()
	op.ports = map[uint32]portDesc{}
	for _, number := range numbers {
		op.ports[number] = portDesc{}
	}
	op.mu.Unlock()
	refusals, err := c.exchange(ctx, op, appendMultipart(nil, multipartPortDesc, 0, op.first))
	if len(refusals) > 0 {
		err = refusals[0].err
	}
	if err != nil {
		return fmt.Errorf("list ports: %w", err)
	}
	return nil
}

func (op *call) deliverPorts(body []byte) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	for len(body) > 0 {
		if len(body) < portDescSize {
			return malformed("port")
		}
		size := int(be.Uint16(body[4:]))
		if size < portDescSize || size > len(body) {
			return malformed("port")
		}
		number := be.Uint32(body)
		if _, asked := op.ports[number]; asked {
			op.ports[number] = portDesc{mac: [6]byte(body[8:]), config: be.Uint32(body[32:]), name: strings.TrimRight(string(body[16:32]), "\x00")}
		}
		body = body[size:]
	}
	return nil
}
