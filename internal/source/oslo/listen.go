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
	// endpoints holds those that are listened on, by the name of their fanout queue.
	endpoints map[string]Endpoint
	// connected is sent at each connection.
	connected wake.Broadcast
}

func (l *listeners) fanoutQueues() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.endpoints))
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
	if b.withheld != nil {
		<-ctx.Done()
		return nil
	}
	fanoutQueue, err := b.claim(e)
	if err != nil {
		return fmt.Errorf("topic %.100q: %w", e.Topic, err)
	}
	own := &Bus{
		parent: b, metrics: b.metrics, log: b.log.WithField("topic", e.Topic), opts: b.opts, host: b.host, exchange: b.exchange, ping: b.ping,
		fanoutQueue: fanoutQueue, answering: make(chan struct{}, maxAnswering),
	}
	own.Serve(e)
	own.workers.Go(func() { own.handleCasts(ctx, own.topics[0]) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		own.keepListening(ctx)
		b.listeners.mu.Lock()
		delete(b.listeners.endpoints, fanoutQueue)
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

// claim records an endpoint, and returns the name for its fanout queue.
func (b *Bus) claim(e Endpoint) (string, error) {
	l := &b.listeners
	l.mu.Lock()
	defer l.mu.Unlock()
	others := slices.Collect(maps.Values(l.endpoints))
	for _, t := range b.topics {
		others = append(others, t.Endpoint)
	}
	if err := e.Check(b.host, others); err != nil {
		return "", err
	}
	if l.endpoints == nil {
		l.endpoints = map[string]Endpoint{}
	}
	// The next run may want the same names, so they come from the topic.
	sum := sha256.Sum256([]byte(e.Topic))
	first := fmt.Sprintf("%s_%x", b.fanoutQueue, sum[:4])
	name := first
	for n := 2; l.endpoints[name].Topic != ""; n++ {
		name = fmt.Sprintf("%s_%d", first, n)
	}
	l.endpoints[name] = e
	return name, nil
}

// Check reports why a host that has the other endpoints cannot have this one too.
func (e Endpoint) Check(host string, others []Endpoint) error {
	if err := (Target{Topic: e.Topic, Server: host, Version: e.Version}).Check(); err != nil {
		return err
	}
	if e.Keep && len(keptQueueName(e.Topic, host)) > maxNameSize {
		return fmt.Errorf("the name of its kept queue is over the limit of %d bytes", maxNameSize)
	}
	if e.Keep && slices.ContainsFunc(others, func(other Endpoint) bool { return other.Keep && other.Topic == e.Topic }) {
		return errors.New("another listener here keeps its fanouts already")
	}
	if e.Queues == Fanout {
		return nil // It takes no message from another.
	}
	for _, other := range others {
		overlaps := other.Topic == e.Topic || other.Topic+"."+host == e.Topic || other.Topic == e.Topic+"."+host
		if overlaps && other.Queues != Fanout {
			return errors.New("it is served here already; choose another")
		}
	}
	return nil
}

// announceListening queues the call of OnListening, for which it may have to wait until there is room.
func (s *session) announceListening(t *topic) {
	mark := &incoming{listening: true}
	if t.OnListening != nil && t.room.Acquire(s.ctx, mark.weight()) == nil {
		t.casts <- mark
	}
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
		s.workers.Go(func() { s.announceListening(b.topics[0]) })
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
