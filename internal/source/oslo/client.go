package oslo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/rpc"
)

var (
	// ErrDown means that there is no connection, or that it ended under the request, which may still be carried out.
	ErrDown = rpc.ErrDisconnected
	// ErrNoListener means that no queue exists for the target, as when a broker is back before the server.
	ErrNoListener = rpc.ErrNoListener
)

// Target says where a request goes.
type Target struct {
	Topic string
	// Server picks one host's listener. Without it, any one listener gets the request.
	Server    string
	Namespace string
	// Version is the least that the listener must implement; empty means 1.0.
	Version string
	// Mandatory makes a Cast that no queue takes fail with ErrNoListener.
	Mandatory bool
}

func (t Target) key() string {
	if t.Server == "" {
		return t.Topic
	}
	return t.Topic + "." + t.Server
}

// prepare builds a request whose arguments are the JSON form of args.
func (b *Bus) prepare(to Target, method string, args any, call bool) (*session, amqp.Publishing, error) {
	if b.withheld.stops(to, method, call) {
		return nil, amqp.Publishing{}, ErrWithheld
	}
	s := b.session.Load()
	if s == nil {
		return nil, amqp.Publishing{}, ErrDown
	}
	encoded, err := json.Marshal(args)
	if err != nil {
		return nil, amqp.Publishing{}, err
	}
	r := request{Method: method, Args: encoded, Version: to.Version, Namespace: to.Namespace, UniqueID: newID(), RequestID: "req-" + NewUUID()}
	if call {
		r.MsgID = r.UniqueID
		r.ReplyQueue = b.replyQueue
	}
	msg, err := publishing(r.UniqueID, adminRequest{
		request: r, IsAdmin: true, IsAdminProject: true,
		Roles: []string{"admin", "member", "reader"},
	})
	return s, msg, err
}

// Call invokes a method, and decodes its result into result unless that is nil. The request expires
// on the broker at ctx's deadline. An exception on the other side is a *RemoteError.
func (b *Bus) Call(ctx context.Context, to Target, method string, args, result any) error {
	began := time.Now()
	err := b.call(ctx, to, method, args, result)
	b.metrics.called(method, time.Since(began), err)
	if err != nil {
		return fmt.Errorf("%s on %s: %w", method, to.key(), err)
	}
	return nil
}

func (b *Bus) call(ctx context.Context, to Target, method string, args, result any) error {
	s, msg, err := b.prepare(to, method, args, true)
	if err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok {
		msg.Expiration = strconv.FormatInt(max(time.Until(deadline).Milliseconds(), 1), 10)
	}
	answer := s.beginCall(msg.MessageId)
	defer s.endCall(msg.MessageId)

	if err := s.publish(ctx, b.exchange, to.key(), true, msg); err != nil {
		return err
	}
	r, err := await(ctx, s, answer)
	if errors.Is(err, context.DeadlineExceeded) {
		s.unanswered.Ring()
	}
	if err != nil {
		return err
	}
	if r.Failure != nil {
		remote := &RemoteError{}
		if json.Unmarshal([]byte(*r.Failure), remote) != nil {
			remote.Message = *r.Failure
		}
		return remote
	}
	if result == nil || len(r.Result) == 0 {
		return nil
	}
	err = json.Unmarshal(r.Result, result)
	if err != nil {
		b.Drop(method, err)
	}
	return err
}

func (s *session) beginCall(id string) <-chan reply {
	answer := make(chan reply, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[id] = answer
	return answer
}

// endCall returns where the answer to a call goes, the first time only.
func (s *session) endCall(id string) chan<- reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := s.calls[id]
	delete(s.calls, id)
	return answer
}

func (s *session) takeReply(msg *amqp.Delivery) {
	r, err := decodeReply(msg.Body)
	if err != nil {
		s.bus.Drop(s.bus.replyQueue, err)
		reason := "malformed reply: " + err.Error()
		r.Failure = &reason
		r.Ending = true
	}
	if !r.Ending {
		return
	}
	if answer := s.endCall(r.MsgID); answer != nil {
		answer <- r
	}
}

// Cast invokes a method without waiting for it. It returns once the broker has the request.
func (b *Bus) Cast(ctx context.Context, to Target, method string, args any) error {
	s, msg, err := b.prepare(to, method, args, false)
	if err != nil {
		return err
	}
	return s.publish(ctx, b.exchange, to.key(), to.Mandatory, msg)
}

// Fanout is like Cast, to every listener on the topic.
func (b *Bus) Fanout(ctx context.Context, to Target, method string, args any) error {
	s, msg, err := b.prepare(to, method, args, false)
	if err != nil {
		return err
	}
	err = s.detach(ctx, func() error {
		d := &declarer{session: s}
		defer d.close()
		return d.fanoutExchange(to.Topic)
	})
	if err != nil {
		return err
	}
	return s.publish(ctx, fanoutExchange(to.Topic), "", false, msg)
}
