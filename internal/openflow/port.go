package openflow

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
)

const (
	typePortMod       = 16
	multipartPortDesc = 13
	portDescSize      = 40
	portModSize       = 32
	// portShut is the flags NO_RECV and NO_FWD, under which the switch takes nothing from a port and sends it nothing.
	portShut = 1<<2 | 1<<5
)

// portDesc is as much of a port's description as we use.
type portDesc struct {
	present bool
	mac     [6]byte
	name    [16]byte
	config  uint32
}

// SetOpen says for each of some ports whether frames may pass it, either way. It writes only what differs, and
// passes over ports that have gone. The setting lasts until the port is removed or the switch restarts.
func (c *Conn) SetOpen(ctx context.Context, open map[uint32]bool) error {
	op := c.begin(1, nil)
	defer c.end(op)
	if err := c.listPorts(ctx, op, maps.Keys(open)); err != nil {
		return err
	}
	var mods []byte
	op.mu.Lock()
	for number, on := range open {
		var want uint32
		if !on {
			want = portShut
		}
		if p := op.ports[number]; p.present && p.config&portShut != want {
			mods = append(be.AppendUint32(appendHeader(mods, typePortMod, portModSize, op.first), number), zeros[:4]...)
			mods = append(append(mods, p.mac[:]...), zeros[:2]...)
			mods = be.AppendUint32(be.AppendUint32(mods, want), portShut)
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

// AwaitFlags returns once what SetOpen wrote applies to packets. That is in the switch's next turn, which no
// barrier waits for; but it reads no more than 50 messages of a connection in one.
func (c *Conn) AwaitFlags(ctx context.Context) error {
	const perTurn = 50
	return c.request(ctx, func(uint32) []byte { return bytes.Repeat(appendHeader(nil, typeEchoRequest, headerSize, 0), perTurn) })
}

// KeepPresent deletes from names, which is by port number, the ports that the switch does not have.
func (c *Conn) KeepPresent(ctx context.Context, names map[uint32]string) error {
	op := c.begin(1, nil)
	defer c.end(op)
	if err := c.listPorts(ctx, op, maps.Keys(names)); err != nil {
		return err
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	maps.DeleteFunc(names, func(number uint32, name string) bool {
		var cut [16]byte
		copy(cut[:len(cut)-1], name)
		return op.ports[number].name != cut
	})
	return nil
}

// listPorts describes some ports in op.ports. The switch can only list them all, and the rest are passed over, so
// that one port costs little more on a large bridge than on a small one.
func (c *Conn) listPorts(ctx context.Context, op *call, numbers iter.Seq[uint32]) error {
	op.mu.Lock()
	op.ports = map[uint32]portDesc{}
	for number := range numbers {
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
			op.ports[number] = portDesc{true, [6]byte(body[8:]), [16]byte(body[16:]), be.Uint32(body[32:])}
		}
		body = body[size:]
	}
	return nil
}
