package flowmgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// ControllerID is the id under which the agent takes packets from controller actions.
const ControllerID = 0x4c32

// maxHeld is how many frames wait for one port. The oldest gives way: a refusal could fail the very
// callback that the port waits for.
const maxHeld = 64

type heldFrame struct{ frame, actions []byte }

// held keeps the frames for ports that are not wired yet.
type held struct {
	sync.Mutex
	ports map[flow.OFPort][]heldFrame
}

// HoldFrames makes SendPacket keep the frames whose one output is this port.
func (b *Bridge) HoldFrames(port flow.OFPort) {
	b.held.Lock()
	defer b.held.Unlock()
	if _, holding := b.held.ports[port]; !holding {
		b.held.ports[port] = nil
	}
}

// DiscardFrames ends HoldFrames for a port that has gone, as its number may become a stranger's.
func (b *Bridge) DiscardFrames(port flow.OFPort) { b.held.take(port) }

// ReleaseFrames ends HoldFrames for ports that have just been wired, and sends what was kept.
// It returns the first failure.
func (b *Bridge) ReleaseFrames(ctx context.Context, ports []flow.OFPort) error {
	frames := b.held.take(ports...)
	if len(frames) == 0 {
		return nil
	}
	return b.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) error {
		var err error
		for _, f := range frames {
			err = cmp.Or(err, conn.SendPacket(ctx, f.frame, f.actions))
		}
		return err
	})
}

func (h *held) take(ports ...flow.OFPort) (frames []heldFrame) {
	h.Lock()
	defer h.Unlock()
	for _, port := range ports {
		frames = append(frames, h.ports[port]...)
		delete(h.ports, port)
	}
	return frames
}

// keep reports whether a frame has to wait, and if so takes a copy.
func (h *held) keep(frame []byte, actions flow.Actions, wire []byte) bool {
	var outputs []flow.OFPort
	for _, action := range actions {
		if output, ok := action.(flow.Output); ok {
			outputs = append(outputs, output.Port)
		}
	}
	if len(outputs) != 1 {
		return false
	}
	h.Lock()
	defer h.Unlock()
	queue, holding := h.ports[outputs[0]]
	if holding {
		h.ports[outputs[0]] = append(queue[max(0, len(queue)+1-maxHeld):], heldFrame{slices.Clone(frame), wire})
	}
	return holding
}

// SendPacket applies actions to a frame at once, unless [Bridge.HoldFrames] makes it wait.
func (h Handle) SendPacket(ctx context.Context, frame []byte, actions flow.Actions) error {
	wire, err := plainActions(h.Owner, actions)
	if err != nil {
		return fmt.Errorf("%s: %w", h.Bridge.name, err)
	}
	if err := openflow.CheckPacket(frame, wire); err != nil {
		return fmt.Errorf("%s: %w", h.Bridge.name, err)
	}
	if h.Bridge.held.keep(frame, actions, wire) {
		return nil
	}
	return h.Bridge.WithConnection(ctx, func(ctx context.Context, conn *openflow.Conn) error { return conn.SendPacket(ctx, frame, wire) })
}

// routePacket runs on the connection's reader. The cookie, which no owner can forge, says whose the packet is.
func (b *Bridge) routePacket(p openflow.PacketIn) {
	id, ours := cookie.OwnerOf(flow.Cookie(p.Cookie))
	for _, o := range b.opts.Owners {
		if ours && o.ID == id && o.OnPacket != nil {
			o.OnPacket(p)
		}
	}
}
