package oslo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/l2agent/l2agent/internal/base/set"
)

const (
	// A topic's casts wait in memory up to these limits, and beyond them on the broker.
	backlogCasts = 1024
	backlogBytes = 2 * maxRequestSize
	// maxAnswering bounds the calls served at once.
	maxAnswering = 64
	// rememberedIDs is how many of a topic's latest messages are known again as repeats.
	rememberedIDs = 256
	replyTimeout  = 30 * time.Second
)

// Queues is a set of ways in which requests reach an endpoint.
type Queues uint8

const (
	// Shared requests go to any one listener on the topic.
	Shared Queues = 1 << iota
	// Host requests name this host. Those that were waiting when Run began are discarded.
	Host
	// Fanout requests go to every listener.
	Fanout
)

// Request is what a Handler gets.
type Request struct {
	// Args is a JSON object.
	Args json.RawMessage
	// Fanout is true if every listener got this request.
	Fanout bool
	// Call is true if the sender waits for the result.
	Call bool
	// ID is that of the API request that has led to this one, if any.
	ID string
}

// Handler serves a method. Its result goes to a caller as JSON. An error in a cast counts as a dropped message.
type Handler func(ctx context.Context, r Request) (any, error)

// Endpoint serves a topic. Its casts are handled one at a time, in order; each call has its own goroutine.
type Endpoint struct {
	Topic     string
	Queues    Queues
	Namespace string
	// Version is the highest that the methods implement; empty means 1.0.
	Version string
	Methods map[string]Handler
	// Keep, for Listen, has the broker keep fanouts until they are handled. Methods then needs LossMethod.
	Keep bool
	// OnListening, if set, is called by Listen each time that the queues have begun to be consumed, after the casts that
	// were read before. It must not block.
	OnListening func()
}

type topic struct {
	Endpoint
	casts chan *incoming
	room  *semaphore.Weighted

	// offset is that of the last message read from the topic's stream, or -1.
	offset atomic.Int64
	// since is when the stream was first read. It belongs to Run.
	since time.Time

	mu     sync.Mutex
	seen   set.Set[string]
	order  []string
	oldest int
}

type incoming struct {
	request
	fanout, call bool
	// listening marks the place of a call of OnListening among the casts.
	listening bool
	// handled, for a kept cast, is closed once the broker may forget it.
	handled chan struct{}
}

// Serve adds an endpoint. It must be called before Run.
func (b *Bus) Serve(e Endpoint) { b.addTopic(e) }

func (b *Bus) addTopic(e Endpoint) *topic {
	t := &topic{
		Endpoint: e,
		casts:    make(chan *incoming, backlogCasts),
		room:     semaphore.NewWeighted(backlogBytes),
		seen:     set.Of[string](),
	}
	t.offset.Store(-1)
	b.listeners.mu.Lock()
	defer b.listeners.mu.Unlock()
	b.topics = append(b.topics, t)
	return t
}

// joining is a request to Run for another endpoint.
type joining struct {
	Endpoint
	done chan struct{}
}

// Join is Serve for a Bus that is running. It waits for a connection, and fails only if ctx ends. When it
// has returned, the endpoint is heard, or else the connection has ended and the next will hear it.
func (b *Bus) Join(ctx context.Context, e Endpoint) error {
	j := joining{e, make(chan struct{})}
	select {
	case b.joins <- j:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-j.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fanoutTopic returns the topic that has this exchange, or nil.
func (b *Bus) fanoutTopic(exchange string) *topic {
	name, ok := strings.CutSuffix(exchange, fanoutSuffix)
	b.listeners.mu.Lock()
	defer b.listeners.mu.Unlock()
	for _, t := range b.topics {
		if ok && t.Topic == name && t.Queues&Fanout != 0 {
			return t
		}
	}
	return nil
}

// markSeen remembers an id, and reports whether it is new.
func (t *topic) markSeen(id string) bool {
	if id == "" {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen.Has(id) {
		return false
	}
	t.seen.Add(id)
	if len(t.order) < rememberedIDs {
		t.order = append(t.order, id)
		return true
	}
	delete(t.seen, t.order[t.oldest])
	t.order[t.oldest] = id
	t.oldest = (t.oldest + 1) % rememberedIDs
	return true
}

// dispatch hands a message on. It returns false if the session ended first, so that it must be read again.
func (s *session) dispatch(t *topic, msg *amqp.Delivery, fanout bool) bool {
	b := s.bus
	b.metrics.received.Inc()
	r, err := decodeRequest(msg.Body)
	if err != nil {
		b.Drop(t.Topic, err)
		return true
	}
	in := &incoming{request: r, fanout: fanout, call: r.MsgID != "" && r.ReplyQueue != ""}
	if in.call {
		if t.markSeen(r.UniqueID) {
			s.startCall(t, in)
		}
		return true
	}
	if t.room.Acquire(s.ctx, in.weight()) != nil {
		return false
	}
	if !t.markSeen(r.UniqueID) {
		t.room.Release(in.weight())
		return true
	}
	if !t.Keep || !fanout {
		t.casts <- in
		return true
	}
	in.handled = make(chan struct{})
	t.casts <- in
	_, err = await(s.ctx, s, in.handled)
	return err == nil
}

// weight is a cast's share of the backlog. Its floor keeps the number of casts within the channel's capacity.
func (in *incoming) weight() int64 { return int64(max(len(in.Args), backlogBytes/backlogCasts)) }

func (b *Bus) handleCasts(ctx context.Context, t *topic) {
	for {
		select {
		case <-ctx.Done():
			return
		case in := <-t.casts:
			b.handleCast(ctx, t, in)
			t.room.Release(in.weight())
		}
	}
}

func (b *Bus) handleCast(ctx context.Context, t *topic, in *incoming) {
	if in.listening {
		t.OnListening()
		return
	}
	_, err := t.invoke(ctx, in, b.ping)
	// A handler that the stop has cut short gets its cast again at the next start.
	if in.handled != nil && ctx.Err() == nil {
		close(in.handled)
	}
	if err != nil {
		b.Drop(t.Topic, fmt.Errorf("%s: %w", in.Method, err))
	}
}

// Invoke serves a request that has come by no broker. Its error is the one that a caller would get.
func (e Endpoint) Invoke(ctx context.Context, to Target, method string, r Request) (any, error) {
	in := &incoming{request: request{Method: method, Args: r.Args, Version: cmp.Or(to.Version, "1.0"), Namespace: to.Namespace}, fanout: r.Fanout, call: r.Call}
	result, err := e.invoke(ctx, in, false)
	if err != nil {
		return nil, asRemote(err)
	}
	return result, nil
}

func (e Endpoint) invoke(ctx context.Context, in *incoming, ping bool) (result any, err error) {
	defer func() {
		if p := recover(); p != nil {
			result = nil
			err = fmt.Errorf("the handler panicked: %v", p)
		}
	}()
	// Health probes look for these very words.
	const dispatcher = "oslo_messaging.rpc.dispatcher"
	handler := e.Methods[in.Method]
	switch {
	case in.Namespace != e.Namespace || !compatible(cmp.Or(e.Version, "1.0"), in.Version):
		return nil, &RemoteError{Class: "UnsupportedVersion", Module: dispatcher,
			Message: "Endpoint does not support RPC version " + in.Version + ". Attempted method: " + in.Method}
	case ping && in.Method == "oslo_rpc_server_ping":
		return "pong", nil
	case handler == nil:
		return nil, &RemoteError{Class: "NoSuchMethod", Module: dispatcher,
			Message: "Endpoint does not support RPC method " + in.Method}
	}
	if len(in.Args) == 0 {
		in.Args = json.RawMessage("{}")
	}
	return handler(ctx, Request{Args: in.Args, Fanout: in.fanout, Call: in.call, ID: in.RequestID})
}

func (s *session) startCall(t *topic, in *incoming) {
	b := s.bus
	select {
	case b.answering <- struct{}{}:
	default:
		b.Drop(t.Topic, fmt.Errorf("%s: the limit of %d calls at once is reached", in.Method, maxAnswering))
		return
	}
	b.workers.Go(func() {
		defer func() { <-b.answering }()
		stop := s.keepAlive(in)
		result, err := t.invoke(s.ctx, in, b.ping)
		stop()
		if err := s.sendReply(in, finalReply(result, err)); err != nil && s.ctx.Err() == nil {
			b.log.WithError(err).WithField("method", in.Method).Warn("reply not delivered")
		}
	})
}

// keepAlive tells a caller that has asked for it that its call is still being served.
func (s *session) keepAlive(in *incoming) (stop func()) {
	if in.KeepAlive < 2 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.bus.workers.Go(func() {
		for sleep(ctx, time.Duration(min(in.KeepAlive, 3600)*float64(time.Second)/2)) {
			_ = s.sendReply(in, reply{}) // the final reply meets the same fault, and logs it
		}
	})
	return cancel
}

func finalReply(result any, err error) reply {
	r := reply{Ending: true}
	if err == nil {
		r.Result, err = json.Marshal(result)
		if err == nil {
			return r
		}
	}
	remote := asRemote(err)
	encoded, _ := json.Marshal(failure{ // strings always encode
		RemoteError: *remote,
		Traceback:   []string{remote.Module + "." + remote.Class + ": " + remote.Message + "\n"},
		Args:        []string{remote.Message},
	})
	r.Failure = new(string(encoded))
	return r
}

func asRemote(err error) *RemoteError {
	if remote, ok := errors.AsType[*RemoteError](err); ok {
		return remote
	}
	return &RemoteError{Class: "RuntimeError", Module: "builtins", Message: err.Error()}
}

// sendReply keeps trying while the caller's queue is missing, since the caller may be reconnecting.
func (s *session) sendReply(in *incoming, r reply) error {
	r.MsgID = in.MsgID
	r.UniqueID = newID()
	msg, err := publishing(r.UniqueID, r)
	if err != nil {
		return err
	}
	giveUp := time.Now().Add(s.bus.opts.MissingConsumerRetryTimeout)
	for {
		ctx, cancel := context.WithTimeout(s.ctx, replyTimeout)
		err := s.publish(ctx, "", in.ReplyQueue, true, msg)
		cancel()
		if !errors.Is(err, ErrNoListener) || time.Now().After(giveUp) || !sleep(s.ctx, 250*time.Millisecond) {
			return err
		}
	}
}
