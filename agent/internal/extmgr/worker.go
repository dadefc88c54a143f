package extmgr

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// worker gives one extension its ports, packets and conflicts.
type worker struct {
	Member
	*extrun.Runner
	m     *Manager
	guard *guard
	// unacked belongs to the goroutine of run.
	unacked []unacked
	// packets is nil unless the extension handles packets.
	packets *packets
	// otherHosts holds the changes on other hosts that it has yet to be told of.
	otherHosts *extrun.Queue[string]
	// hadConflict is true once any of its flows has had to wait.
	hadConflict atomic.Bool

	mu    sync.Mutex
	ports map[string]*port
	// queue holds only ids that are in ports.
	queue     *extrun.Queue[string]
	conflicts []flowmgr.Conflict
	// opening holds new ports that have been handled since openingSince, and are to open together.
	opening      set.Set[string]
	openingSince time.Time
	// firstPass holds the ports of the first pass that are yet to be handled. It is nil until that pass ends.
	firstPass set.Set[string]
}

func newWorker(m *Manager, member Member) *worker {
	w := &worker{Member: member, m: m, ports: map[string]*port{}, opening: set.Of[string]()}
	w.Runner = extrun.New(member.Extension, extrun.Options{
		Timeout: m.timeout, Log: m.opts.Log, OnLate: w.awaitAcks, OnStall: w.releaseAll,
		FailureMessage: "extension failed; its flows stay as they are", SubjectField: "port",
	})
	w.queue = extrun.NewQueue(w.Runner, func(portID string) string { return portID })
	w.otherHosts = extrun.NewQueue[string](w.Runner, nil)
	if _, ok := member.Extension.(extensions.PacketHandler); ok {
		w.packets = w.newPackets()
		member.Owner.OnPacket = w.queuePacket
	}
	w.guard = w.newGuard()
	member.Owner.Guard = w.guard
	member.Owner.OnConflict = w.queueConflict
	return w
}

func (w *worker) run(ctx context.Context) {
	initialize := extrun.Initializer(w.Extension, w.newAPI())
	if !w.Start(ctx, func() error { return w.callback(ctx, "Initialize", cookie.Scope{}, initialize) }) {
		return
	}
	if stopper, ok := w.Extension.(extensions.Stopper); ok {
		defer w.Stop(ctx, stopper.Stop)
	}
	w.Serve(ctx, w.step)
}

// step draws the consequences of the callbacks so far, and then hands over a port, news of other
// hosts or the conflicts, and a packet. It reports whether there was any of them.
func (w *worker) step(ctx context.Context) bool {
	if w.queue.Len() == 0 || len(w.unacked) >= maxUnacked {
		w.awaitAcks(ctx)
	}
	if w.openingIsDue() {
		w.releaseOpening()
	}
	w.checkSynced(ctx)
	w.m.progress.Send()

	busy := w.dispatchPort(ctx) || w.dispatchOtherHosts(ctx) || w.dispatchConflicts(ctx)
	return w.dispatchPacket(ctx) || busy
}
