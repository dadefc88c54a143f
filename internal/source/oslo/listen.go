package oslo

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/base/wake"
)

// listeners is what a Bus knows of the callers of Listen and AwaitConnection.
type listeners struct {
	mu sync.Mutex
	// queues holds the fanout queue of each topic that is listened on.
	queues map[string]string
	// connected is sent at each connection.
	connected wake.Broadcast
}

func (l *listeners) fanoutQueues() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.queues))
}

// Check reports why the broker or a receiver could make nothing of a target.
func (t Target) Check() error {
	_, _, versioned := splitVersion(t.Version)
	switch {
	case t.Topic == "":
		return errors.New("no topic is named")
	case max(len(t.key()), len(fanoutExchange(t.Topic))) > maxNameSize:
		return fmt.Errorf("the names made from the topic are over the limit of %d bytes", maxNameSize)
	case strings.HasPrefix(t.Topic, "amq.") || strings.HasPrefix(t.Topic, "reply_"):
		return errors.New("topics that start with amq. or reply_ are reserved")
	case strings.ContainsAny(t.key(), "*#\r\n"):
		// In a binding these are wildcards, which would copy other topics' messages.
		return errors.New("a topic or server may not hold *, # or a line break")
	case t.Version != "" && !versioned:
		return fmt.Errorf("version %.20q is not like 1.0", t.Version)
	}
	return nil
}

// AwaitConnection returns once the Bus is connected, or with an error when ctx ends.
func (b *Bus) AwaitConnection(ctx context.Context) error {
	_, err := b.awaitSession(ctx)
	return err
}

func (b *Bus) awaitSession(ctx context.Context) (*session, error) {
	for {
		connected := b.listeners.connected.Next()
		if s := b.session.Load(); s != nil && s.ctx.Err() == nil {
			return s, nil
		}
		select {
		case <-connected:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrDown, ctx.Err())
		}
	}
}

// Listen serves an endpoint until ctx ends, and then returns nil. Unlike Serve it may be called at any
// time, and is meant for code that is not trusted to be quick: the endpoint shares the connection, but
// has channels, queues and limits of its own, so that neither its backlog nor its failure holds up the rest.
func (b *Bus) Listen(ctx context.Context, e Endpoint) error {
	name := sha256.Sum256([]byte(e.Topic))
	if b.withheld != nil {
		<-ctx.Done()
		return nil
	}
	own := &Bus{
		parent: b, metrics: b.metrics, log: b.log.WithField("topic", e.Topic), opts: b.opts, host: b.host, exchange: b.exchange, ping: b.ping,
		fanoutQueue: fmt.Sprintf("%s_%x", b.fanoutQueue, name[:4]), answering: make(chan struct{}, maxAnswering),
	}
	if err := b.claim(e, own.fanoutQueue); err != nil {
		return fmt.Errorf("topic %.100q: %w", e.Topic, err)
	}
	own.Serve(e)
	own.workers.Go(func() { own.handleCasts(ctx, own.topics[0]) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		own.keepListening(ctx)
		b.listeners.mu.Lock()
		delete(b.listeners.queues, e.Topic)
		b.listeners.mu.Unlock()
		own.workers.Wait()
	}()
	<-ctx.Done()
	// Neither a silent broker nor a handler that ignores its context may hold up a stop.
	select {
	case <-done:
	case <-time.After(closeTimeout):
	}
	return nil
}

func (b *Bus) claim(e Endpoint, fanoutQueue string) error {
	if err := (Target{Topic: e.Topic, Server: b.host, Version: e.Version}).Check(); err != nil {
		return err
	}
	l := &b.listeners
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := slices.Collect(maps.Keys(l.queues))
	for _, t := range b.topics {
		taken = append(taken, t.Topic)
	}
	for _, topic := range taken {
		if topic == e.Topic || topic+"."+b.host == e.Topic || topic == e.Topic+"."+b.host {
			return errors.New("it is served here already; choose another")
		}
	}
	if l.queues == nil {
		l.queues = map[string]string{}
	}
	l.queues[e.Topic] = fanoutQueue
	return nil
}

// keepListening is Run for a Bus that borrows its parent's connection.
func (b *Bus) keepListening(ctx context.Context) {
	for round := 0; ctx.Err() == nil; {
		shared, err := b.parent.awaitSession(ctx)
		if err != nil {
			return
		}
		began := time.Now()
		err = b.listenOn(ctx, shared)
		if time.Since(began) > stableAfter {
			round = 0
		}
		// The parent reports the loss of the connection.
		if ctx.Err() == nil && shared.ctx.Err() == nil && !shared.conn.IsClosed() && !shared.stopping.Load() {
			b.log.WithError(err).Warn("listening on a topic failed")
			sleep(ctx, b.pause(round, false))
			round++
		} else {
			select {
			case <-ctx.Done():
			case <-shared.ctx.Done():
			}
		}
	}
}

func (b *Bus) listenOn(ctx context.Context, shared *session) error {
	s := b.newSession(shared.conn)
	s.ctx, s.fail = context.WithCancelCause(shared.ctx)
	if err := s.setUp(); err != nil {
		s.fail(err)
	} else {
		b.connectedBefore = true
	}
	select {
	case <-s.ctx.Done():
	case <-ctx.Done():
		s.fail(ctx.Err())
	}
	// A frame that follows the closing of its channel makes the broker drop the whole connection.
	s.sending.Lock()
	for _, ch := range []*amqp.Channel{s.in, s.out} {
		if ch != nil {
			_ = ch.Close()
		}
	}
	s.sending.Unlock()
	if ctx.Err() != nil {
		d := &declarer{session: s}
		_ = d.delete(b.fanoutQueue) // it expires otherwise
		d.close()
	}
	s.workers.Wait()
	return context.Cause(s.ctx)
}
