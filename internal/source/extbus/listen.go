package extbus

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc"
)

var syncRetries = backoff.Policy{First: 250 * time.Millisecond, Max: 30 * time.Second}

// Serve implements rpc.Bus.
func (b *Bus) Serve(ctx context.Context, at rpc.Target, methods map[string]rpc.Handler) error {
	return b.Listen(ctx, rpc.Listener{Target: at, Methods: methods})
}

// Listen implements rpc.Bus.
func (b *Bus) Listen(ctx context.Context, l rpc.Listener) error {
	at := l.Target
	if slices.Contains(b.opts.ServerTopics, at.Topic) {
		return fmt.Errorf("topic %s is the server's, and a listener would take its requests; choose another", at.Topic)
	}
	e := oslo.Endpoint{Topic: at.Topic, Namespace: at.Namespace, Version: at.Version, Queues: oslo.Fanout, Methods: map[string]oslo.Handler{}}
	if !l.FanoutOnly {
		e.Queues |= oslo.Shared | oslo.Host
	}
	s := &syncer{topic: at.Topic, sync: l.Sync, bell: wake.NewBell()}
	for name, handle := range l.Methods {
		e.Methods[name] = s.handler(handle)
	}
	if l.Keep != (l.OnLoss != nil) {
		return fmt.Errorf("topic %.100q: a Listener needs both Keep and OnLoss, or neither", at.Topic)
	}
	if l.Keep {
		e.Keep = true
		e.Methods[oslo.LossMethod] = s.handler(rpc.CastMethod(func(ctx context.Context, _ struct{}) error { return l.OnLoss(ctx) }))
	}
	if l.Sync == nil {
		return b.transport.Listen(ctx, e)
	}

	e.OnListening = s.request
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b.mu.Lock()
	b.syncers.Add(s)
	b.mu.Unlock()
	// As with a handler, a Sync that ignores its context does not hold up a stop.
	go b.keepSynced(ctx, s)
	err := b.transport.Listen(ctx, e)
	b.mu.Lock()
	delete(b.syncers, s)
	b.mu.Unlock()
	return err
}

// Resync has every listener sync that has been listening. It returns at once.
func (b *Bus) Resync() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := range b.syncers {
		if s.requested.Load() > 0 {
			s.request()
		}
	}
}

// Err returns the error of a Sync that has yet to succeed.
func (b *Bus) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var first *syncer
	for s := range b.syncers {
		if s.err != nil && (first == nil || s.topic < first.topic) {
			first = s
		}
	}
	if first == nil {
		return nil
	}
	return fmt.Errorf("an extension cannot sync its topic %s: %w", first.topic, first.err)
}

// Syncing reports whether a Sync is due or running. A retry does not count.
func (b *Bus) Syncing() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := range b.syncers {
		if s.tried.Load() < s.requested.Load() {
			return true
		}
	}
	return false
}

// syncer keeps one listener's Sync apart from its casts.
type syncer struct {
	topic string
	sync  func(context.Context) error
	bell  wake.Bell
	turn  sync.Mutex
	// requested counts the reasons to sync, and tried those that came before the last Sync.
	requested, tried atomic.Uint64
	// err is the last Sync's, under the Bus's lock.
	err error
}

func (s *syncer) request() {
	s.requested.Add(1)
	s.bell.Ring()
}

func (s *syncer) handler(handle rpc.Handler) oslo.Handler {
	return func(ctx context.Context, r oslo.Request) (any, error) {
		if !r.Call {
			s.turn.Lock()
			defer s.turn.Unlock()
		}
		result, err := handle(ctx, r.Args)
		if len(result) == 0 {
			result = nil
		}
		return result, err
	}
}

func (b *Bus) keepSynced(ctx context.Context, s *syncer) {
	var retry <-chan time.Time
	failures := 0
	for {
		select {
		case <-s.bell:
		case <-retry:
		case <-ctx.Done():
			return
		}
		requested := s.requested.Load()
		if requested == s.tried.Load() && failures == 0 {
			continue
		}
		err := s.attempt(ctx)
		b.mu.Lock()
		s.err = err
		s.tried.Store(requested)
		b.mu.Unlock()
		if err == nil || ctx.Err() != nil {
			failures = 0
			retry = nil
			continue
		}
		b.opts.Log.WithField("topic", s.topic).WithError(err).Warn("an extension failed to sync with the server, and will try again")
		failures++
		retry = time.After(oslo.Jitter(syncRetries.After(failures)))
	}
}

func (s *syncer) attempt(ctx context.Context) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	s.turn.Lock()
	defer s.turn.Unlock()
	return s.sync(ctx)
}
