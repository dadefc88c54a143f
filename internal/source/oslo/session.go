package oslo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/base/wake"
)

const (
	// setupTimeout bounds the declarations, which have no time limit of their own.
	setupTimeout = time.Minute
	// closeTimeout bounds the deletion of queues at a clean stop.
	closeTimeout = 3 * time.Second
	// defaultPrefetch stands in for "no limit", under which a backlog would be read into memory whole.
	defaultPrefetch = 256
	// maxDetached bounds the messages that are held for a broker that does not read, also after their senders have given up.
	maxDetached = 32
)

// session is one connection, with its channels and the calls in flight on it.
type session struct {
	bus    *Bus
	conn   *amqp.Connection
	socket net.Conn
	in     *amqp.Channel
	out    *amqp.Channel

	// ctx ends with the session, and its cause says why.
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
	// readsFanouts is true once the queue for all fanouts is consumed. It belongs to Run.
	readsFanouts bool
	// stopping is set when consumers end because we delete their queues.
	stopping atomic.Bool
	// sending is held for reading by whatever sends on in or out while they may be closed.
	sending sync.RWMutex

	// caughtUp is received from whenever every return so far has been noted.
	caughtUp chan struct{}
	// detached holds a value for each function that detach is running.
	detached chan struct{}
	// unanswered rings when a call has timed out.
	unanswered wake.Bell

	mu sync.Mutex
	// returned holds the ids being published, and whether the broker has sent them back.
	returned map[string]bool
	calls    map[string]chan reply
}

func (b *Bus) newSession(conn *amqp.Connection) *session {
	return &session{
		bus: b, conn: conn,
		caughtUp:   make(chan struct{}),
		detached:   make(chan struct{}, maxDetached),
		unanswered: wake.NewBell(),
		returned:   map[string]bool{},
		calls:      map[string]chan reply{},
	}
}

func (b *Bus) connect(ctx context.Context, to broker) (*session, error) {
	conn, socket, err := b.dial(ctx, to)
	if err != nil {
		return nil, err
	}
	s := b.newSession(conn)
	s.socket = socket
	s.ctx, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	s.workers.Go(func() { s.watch(ctx, closed) })

	defer s.limitSetup().Stop()
	if err := s.setUp(); err != nil {
		s.fail(err)
		s.workers.Wait()
		return nil, context.Cause(s.ctx)
	}
	b.queuesStuck.Store(false)
	s.workers.Go(s.watchReplies)
	return s, nil
}

func (s *session) limitSetup() *time.Timer {
	return time.AfterFunc(setupTimeout, func() { s.fail(errors.New("the broker did not finish declaring the queues")) })
}

// watch closes the socket when the session fails, or takes too long over a clean stop.
func (s *session) watch(run context.Context, closed <-chan *amqp.Error) {
	defer func() { _ = s.socket.Close() }()
	select {
	case err := <-closed:
		s.fail(closeReason(err))
	case <-s.ctx.Done():
	case <-run.Done():
		sleep(s.ctx, closeTimeout)
		s.fail(run.Err())
	}
}

func closeReason(err *amqp.Error) error {
	if err == nil {
		return amqp.ErrClosed
	}
	return err
}

func (s *session) setUp() (err error) {
	// The library starts to watch for silence only once a frame has followed the handshake.
	silent := time.AfterFunc(handshakeTimeout, func() { s.fail(errors.New("the broker fell silent after the login")) })
	s.out, err = s.conn.Channel()
	silent.Stop()
	if err != nil {
		return err
	}
	returns := s.out.NotifyReturn(make(chan amqp.Return))
	closed := s.out.NotifyClose(make(chan *amqp.Error, 1))
	s.workers.Go(func() { s.noteReturns(returns, closed) })
	if err := s.out.Confirm(false); err != nil {
		return err
	}

	s.in, err = s.conn.Channel()
	if err != nil {
		return err
	}
	prefetch := s.bus.opts.PrefetchCount
	if prefetch <= 0 {
		prefetch = defaultPrefetch
	}
	if err := s.in.Qos(min(prefetch, 1<<16-1), 0, false); err != nil {
		return err
	}
	return s.subscribe()
}

// wait takes in further endpoints until the session has ended, and says why it has.
func (s *session) wait(run context.Context) error {
	for s.ctx.Err() == nil {
		select {
		case j := <-s.bus.joins:
			s.join(run, j)
		case <-s.ctx.Done():
		case <-run.Done():
			s.deleteOwnQueues()
			_ = s.conn.Close()
			s.fail(run.Err())
		}
	}
	s.workers.Wait()
	return context.Cause(s.ctx)
}

func (s *session) join(run context.Context, j joining) {
	defer close(j.done)
	t := s.bus.addTopic(j.Endpoint)
	s.bus.workers.Go(func() { s.bus.handleCasts(run, t) })
	defer s.limitSetup().Stop()
	d := &declarer{session: s}
	defer d.close()
	if err := d.subscribeTopics(t); err != nil {
		s.fail(err)
	}
}

func (s *session) noteReturns(returns <-chan amqp.Return, closed <-chan *amqp.Error) {
	for {
		select {
		case r, ok := <-returns:
			if !ok {
				s.fail(closeReason(<-closed))
				return
			}
			s.mu.Lock()
			if _, waiting := s.returned[r.MessageId]; waiting {
				s.returned[r.MessageId] = true
			}
			s.mu.Unlock()
		case s.caughtUp <- struct{}{}:
		}
	}
}

// lost returns the error for work that the end of the session has cut short.
func (s *session) lost() error { return fmt.Errorf("%w: %w", ErrDown, context.Cause(s.ctx)) }

// await waits for a value unless ctx or the session ends first.
func await[T any](ctx context.Context, s *session, c <-chan T) (v T, err error) {
	select {
	case v = <-c:
		return v, nil
	case <-ctx.Done():
		return v, ctx.Err()
	case <-s.ctx.Done():
		return v, s.lost()
	}
}

// detach runs f, which may block in the library until the session ends, without holding up its caller.
func (s *session) detach(ctx context.Context, f func() error) error {
	select {
	case s.detached <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return s.lost()
	}
	done := make(chan error, 1)
	go func() {
		done <- f()
		<-s.detached
	}()
	result, err := await(ctx, s, done)
	return errors.Join(err, result)
}

// publish returns once the broker has the message. If it is mandatory and no queue took it, the error
// is ErrNoListener.
func (s *session) publish(ctx context.Context, exchange, key string, mandatory bool, msg amqp.Publishing) error {
	s.mu.Lock()
	s.returned[msg.MessageId] = false
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		delete(s.returned, msg.MessageId)
		s.mu.Unlock()
	}()

	var confirm *amqp.DeferredConfirmation
	err := s.detach(ctx, func() (err error) {
		s.sending.RLock()
		defer s.sending.RUnlock()
		if s.ctx.Err() != nil {
			return s.lost()
		}
		confirm, err = s.out.PublishWithDeferredConfirm(exchange, key, mandatory, false, msg)
		if err != nil {
			s.fail(err)
			return s.lost()
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := await(ctx, s, confirm.Done()); err != nil {
		return err
	}
	// A return comes before the confirmation, but to another goroutine.
	if _, err := await(ctx, s, s.caughtUp); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.returned[msg.MessageId]:
		return ErrNoListener
	case confirm.Acked():
		return nil
	case s.out.IsClosed():
		return ErrDown
	}
	return errors.New("the broker refused the message")
}
