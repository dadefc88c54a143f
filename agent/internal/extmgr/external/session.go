package external

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/internal/extapi"
)

// session is one connection. One goroutine reads, and any may send.
type session struct {
	conn    net.Conn
	in      reader
	timeout time.Duration
	budget  *rate.Limiter
	// over ends with the connection.
	over   context.Context
	finish context.CancelCauseFunc

	writing sync.Mutex

	mu     sync.Mutex
	lastID int
	// waiting holds the calls that have no answer yet, by id.
	waiting map[string]chan message
}

func newSession(conn net.Conn, timeout time.Duration, budget *rate.Limiter) *session {
	s := &session{conn: conn, in: newReader(conn), timeout: timeout, budget: budget, waiting: map[string]chan message{}}
	s.over, s.finish = context.WithCancelCause(context.Background())
	return s
}

// end closes the connection. If the program is to blame, it is told why.
func (s *session) end(cause error) {
	if refusal, ok := errors.AsType[*rpcError](cause); ok {
		s.send(message{ID: null, Error: refusal})
	}
	s.finish(cause)
	_ = s.conn.Close()
}

// cause is the first reason that end was given.
func (s *session) cause() error { return context.Cause(s.over) }

// spend waits until the program can afford something.
func (s *session) spend(tokens int) error { return s.budget.WaitN(s.over, tokens) }

func (s *session) read() (message, error) {
	m, size, err := s.in.next()
	return m, errors.Join(err, s.spend(1+size/bytesPerToken))
}

// send ends the session if it fails.
func (s *session) send(m message) {
	m.Version = "2.0"
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout)) // If this fails, so does the write.
	if _, err := s.conn.Write(append(encode(m), '\n')); err != nil {
		s.end(fmt.Errorf("it does not read: %w", err))
	}
}

func (s *session) notify(method string, params json.RawMessage) {
	s.send(message{Method: method, Params: params})
}

// answer does nothing for a notification.
func (s *session) answer(request message, result json.RawMessage, err error) {
	switch refusal, ok := errors.AsType[*rpcError](err); {
	case request.ID == nil:
	case ok:
		s.send(message{ID: request.ID, Error: refusal})
	default:
		s.send(message{ID: request.ID, Result: result})
	}
}

// call asks the program. If the session ends first, the error is extapi.ErrNotConnected.
func (s *session) call(method string, params json.RawMessage) (json.RawMessage, error) {
	answer := make(chan message, 1)
	s.mu.Lock()
	s.lastID++
	id := strconv.Itoa(s.lastID)
	s.waiting[id] = answer
	s.mu.Unlock()

	s.send(message{ID: json.RawMessage(id), Method: method, Params: params})
	select {
	case m := <-answer:
		if m.Error != nil {
			return nil, fmt.Errorf("its program answers %s with %q", method, shorten(m.Error.Message))
		}
		return m.Result, nil
	case <-time.After(s.timeout):
		s.end(fmt.Errorf("it has not answered %s within %s", method, s.timeout))
	case <-s.over.Done():
	}
	return nil, extapi.ErrNotConnected
}

// deliver hands a response to its call.
func (s *session) deliver(m message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := s.waiting[string(m.ID)]
	if answer == nil {
		return refuse(codeRequest, "the agent is not waiting for an answer with the id %s", m.ID)
	}
	delete(s.waiting, string(m.ID))
	answer <- m
	return nil
}
