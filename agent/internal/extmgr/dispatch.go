package extmgr

import (
	"context"
	"errors"
	"slices"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// maxUnacked bounds the callbacks whose edits are on their way at once.
const maxUnacked = 64

// unacked is a HandlePort that has returned, and whose edits the switch has yet to acknowledge.
type unacked struct {
	port *port
	wait func() error
}

// dispatchPort takes a step for the port at the head of the queue, and reports whether there was one.
func (w *worker) dispatchPort(ctx context.Context) bool {
	w.mu.Lock()
	id, ok := w.queue.Peek()
	if !ok {
		w.mu.Unlock()
		return false
	}
	p := w.ports[id]
	// A port's last outcome comes before its next callback.
	if slices.ContainsFunc(w.unacked, func(u unacked) bool { return u.port == p }) {
		w.mu.Unlock()
		w.awaitAcks(ctx)
		return true
	}
	w.queue.Pop()
	call := w.callDelete
	if !p.deleteDue {
		call = w.callHandle
		p.seen = p.latest
	}
	state := *p.seen
	w.mu.Unlock()
	call(ctx, p, state)
	return true
}

// callHandle does not wait for the switch, so that the edits of many ports can share a bundle.
func (w *worker) callHandle(ctx context.Context, p *port, state extensions.Port) {
	wait := w.postCallback(ctx, "HandlePort", pipeline.PortScope(p.id), func(ctx context.Context) error {
		return w.Extension.HandlePort(ctx, state)
	})
	w.unacked = append(w.unacked, unacked{p, wait})
}

// awaitAcks waits for the outcome of each HandlePort so far, and records it.
func (w *worker) awaitAcks(ctx context.Context) {
	for _, u := range w.unacked {
		err := u.wait()
		if ctx.Err() == nil {
			w.recordHandled(u.port, err)
		}
	}
	w.unacked = nil
}

func (w *worker) recordHandled(p *port, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !p.handled {
		w.addOpening(p.id)
	}
	if p.deleteDue {
		return // The port went meanwhile, and the outcome says nothing about its next attachment.
	}
	p.notConnected = errors.Is(err, extapi.ErrNotConnected)
	if p.notConnected {
		w.queue.Reset(p.id)
		return
	}
	w.queue.Done(p.id, err)
	if err == nil {
		p.handled = true
		delete(w.firstPass, p.id)
	}
}

func (w *worker) callDelete(ctx context.Context, p *port, state extensions.Port) {
	if w.packets != nil {
		w.packets.removePort(state)
	}
	// A HandlePort that was running when the port went may have added flows since.
	w.dropScope(p.id)
	err := w.callback(ctx, "DeletePort", pipeline.PortScope(p.id), func(ctx context.Context) error {
		return w.Extension.DeletePort(ctx, state)
	})
	w.dropScope(p.id)
	if ctx.Err() == nil {
		w.recordDeleted(p, err)
		w.m.opts.OnPort(p.id)
	}
}

func (w *worker) recordDeleted(p *port, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.queue.DoneRemoval(p.id, err) {
		return
	}
	if p.latest == nil {
		w.forget(p.id)
		return
	}
	p.deleteDue = false
	p.seen = nil
	w.enqueue(p.id)
}

// dropScope removes all that the extension has for a port, from this run or the last.
func (w *worker) dropScope(portID string) {
	tag := pipeline.PortScope(portID).Tag()
	w.m.qos.Drop(w.Owner.Name, portID)
	for _, b := range w.m.bridges {
		c := b.NewChange()
		c.Drop(w.Owner, pipeline.PortScope(portID))
		c.Drop(w.Owner, puntScope(portID))
		c.MarkStale(w.Owner, func(t cookie.Tag) bool { return t == tag })
		b.Submit(c)
	}
}
