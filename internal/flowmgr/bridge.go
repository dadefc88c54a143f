package flowmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// Options configures a Bridge.
type Options struct {
	// Gate, if set, holds back the edits of Handles until it is closed. Before Change.EnableWrites, the
	// switch could not judge them.
	Gate <-chan struct{}
	Name string
	// Dial makes one attempt to reach the bridge.
	Dial func(context.Context, openflow.Handlers) (*openflow.Conn, error)
	// Lanes may be nil.
	Lanes *Lanes
	// Owners lists all who may write. Flows with other owners' cookies are stale.
	Owners []*Owner
	// DeleteForeign removes flows that are not ours, once the core has synced.
	DeleteForeign bool
	// Packets asks the switch for the packets of controller actions.
	Packets bool
	// RequestTimeout bounds a dump or a bundle; past it the connection is made anew.
	RequestTimeout time.Duration
	// ProbeInterval is the time between echo requests, and how long one may take before the bridge
	// counts as away. With 0 there are none.
	ProbeInterval time.Duration
	// FlowRestoreWait, if set, reports whether the switch's flow-restore-wait may be set, with a channel
	// that is closed when that may have changed.
	FlowRestoreWait func() (possible bool, changed <-chan struct{})
	// RunDir holds the switch's control socket, which tells whether the switch heeds flow-restore-wait.
	RunDir string
	// OnState, if set, is called whenever Connected may have changed, or Backlogged has ended. It must not block.
	OnState func()
	// Historian may be nil.
	Historian Historian
	Log       *logrus.Entry
}

// Bridge manages the flows of one bridge. It writes nothing until Change.EnableWrites, and until then a change
// succeeds as soon as it is in the wanted set.
type Bridge struct {
	name string
	opts Options
	log  *logrus.Entry

	work, events wake.Bell
	stateChanged wake.Broadcast
	// audits takes requests for a full dump. Run closes each once the dump has ended.
	audits chan chan struct{}
	// stopped is closed by Run as it returns.
	stopped chan struct{}

	// inbox holds what other goroutines hand to Run, and is never locked for long.
	inbox struct {
		sync.Mutex
		changes queue
		// backlog counts the flows and edits in changes.
		backlog int
		events  []openflow.FlowEvent
		// echoes counts the events that are expected about our own writes, on top of maxEvents.
		echoes int
		// overflow is true if events were dropped.
		overflow bool
		conn     *openflow.Conn
		stalled  bool
	}

	held      held
	restoring atomic.Bool
	// prefill belongs to Run, and is nil unless a large write is under way.
	prefill *prefill

	// mu covers the rest. Only Run writes, and it does not hold mu while it waits for the switch.
	mu       sync.RWMutex
	tracker  *tracker
	writable bool
	// evict, if set, picks the flows whose cookies the next write removes.
	remove   CookieFilter
	counters Counters
}

// CookieFilter picks, by one flow, a cookie whose flows are all to be removed.
type CookieFilter func(flow.Table, flow.Cookie) bool

// Counters only grow.
type Counters struct {
	// Added and Deleted count the flows, groups and meters written; Bundles the writes of flows.
	Added, Deleted, Bundles uint64
	// Drift counts our flows that someone else deleted or edited.
	Drift uint64
	// Connections counts the times that the bridge was reached.
	Connections uint64
}

// New returns a Bridge that does nothing until Run.
func New(opts Options) *Bridge {
	return &Bridge{
		name: opts.Name, opts: opts, log: opts.Log.WithField("bridge", opts.Name),
		work: wake.NewBell(), events: wake.NewBell(), audits: make(chan chan struct{}), stopped: make(chan struct{}),
		tracker: newTracker(opts.Owners, opts.DeleteForeign), held: held{ports: map[flow.OFPort][]heldFrame{}},
	}
}

// Name returns the bridge's name.
func (b *Bridge) Name() string { return b.name }

// Submit queues changes, which go out in one bundle but fail one by one. They are written after all that were
// queued before, except that they may overtake another owner's that came through a Handle.
func (b *Bridge) Submit(changes ...*Change) {
	b.inbox.Lock()
	b.inbox.changes = append(b.inbox.changes, slices.Clone(changes))
	b.inbox.backlog += submission(changes).size()
	b.inbox.Unlock()
	b.work.Ring()
}

// Connected reports whether the switch answers, and its flows have been read.
func (b *Bridge) Connected() bool { return b.connection() != nil }

func (b *Bridge) connection() *openflow.Conn {
	b.inbox.Lock()
	defer b.inbox.Unlock()
	if b.inbox.stalled || b.inbox.conn == nil || b.inbox.conn.Err() != nil {
		return nil
	}
	return b.inbox.conn
}

func (b *Bridge) setConnection(conn *openflow.Conn, stalled bool) {
	b.inbox.Lock()
	b.inbox.conn, b.inbox.stalled = conn, stalled
	b.inbox.Unlock()
	b.stateChanged.Send()
	if b.opts.OnState != nil {
		b.opts.OnState()
	}
}

// StateChanged returns a channel that is closed when Connected may next have changed.
func (b *Bridge) StateChanged() <-chan struct{} { return b.stateChanged.Next() }

// AwaitConnected waits until Connected.
func (b *Bridge) AwaitConnected(ctx context.Context) error {
	for {
		changed := b.stateChanged.Next()
		if b.Connected() {
			return nil
		}
		select {
		case <-changed:
		case <-b.stopped:
			return fmt.Errorf("%s: %w", b.name, context.Canceled)
		case <-ctx.Done():
			return fmt.Errorf("%s: waiting for the switch: %w", b.name, context.Cause(ctx))
		}
	}
}

// WithConnection runs a request that is not about flows, such as a conntrack flush.
func (b *Bridge) WithConnection(ctx context.Context, request func(context.Context, *openflow.Conn) error) error {
	conn := b.connection()
	if conn == nil {
		return b.disconnected()
	}
	ctx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	defer cancel()
	return request(ctx, conn)
}

func (b *Bridge) disconnected() error { return fmt.Errorf("%s: %w", b.name, ErrDisconnected) }

func isDisconnected(err error) bool { return errors.Is(err, ErrDisconnected) }

// maxEvents bounds the queue of monitor events. Past it, a dump is the quicker way to catch up.
const maxEvents = 20000

// queueEvent runs on the connection's reader.
func (b *Bridge) queueEvent(ev openflow.FlowEvent) {
	b.inbox.Lock()
	if len(b.inbox.events) < maxEvents+b.inbox.echoes {
		ev.Flow.Match, ev.Flow.Instructions = slices.Clone(ev.Flow.Match), slices.Clone(ev.Flow.Instructions)
		b.inbox.events = append(b.inbox.events, ev)
	} else {
		b.inbox.overflow = true
	}
	b.inbox.Unlock()
	b.events.Ring()
}

func (b *Bridge) takeEvents() (events []openflow.FlowEvent, overflow bool) {
	b.inbox.Lock()
	defer b.inbox.Unlock()
	events, overflow = b.inbox.events, b.inbox.overflow
	b.inbox.events, b.inbox.overflow = nil, false
	b.inbox.echoes = 0
	return events, overflow
}
