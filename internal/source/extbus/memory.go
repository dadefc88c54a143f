package extbus

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc"
)

// Memory is the test kit's broker. It is safe for concurrent use.
type Memory struct {
	mu        sync.Mutex
	listeners []*listener
	// kept has a queue for each host and topic that has ever been listened to with Keep.
	kept    map[keptQueue][]keptCast
	stopped bool
	// spared is the host that stays connected while the broker is stopped.
	spared  string
	started wake.Broadcast
}

type keptQueue struct{ host, topic string }

// keptCast is a fanout that waits for its listener to return.
type keptCast func(*listener)

// listener is an endpoint and its casts, of which the first is being handled.
type listener struct {
	oslo.Endpoint
	host    string
	log     *logrus.Entry
	backlog []func(context.Context)
	bell    wake.Bell
}

// NewMemory returns a broker that is running.
func NewMemory() *Memory { return &Memory{kept: map[keptQueue][]keptCast{}} }

// Connect returns a host's connection.
func (m *Memory) Connect(host string, log *logrus.Entry) Transport {
	return connection{m, host, log}
}

// Stop disconnects all hosts but one.
func (m *Memory) Stop(spared string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	m.spared = spared
}

// Start connects them again.
func (m *Memory) Start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = false
	for _, l := range m.listeners {
		m.announce(l)
	}
	m.started.Send()
}

// Stopped reports whether the broker is.
func (m *Memory) Stopped() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stopped
}

// Listens reports whether a host listens on a topic.
func (m *Memory) Listens(host, topic string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.listeners, func(l *listener) bool { return l.host == host && l.Topic == topic })
}

// Idle reports whether all casts have been handled.
func (m *Memory) Idle() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(m.listeners, func(l *listener) bool { return len(l.backlog) > 0 })
}

func (m *Memory) connected(host string) bool { return !m.stopped || host == m.spared }

// receivers is called with mu held, as are a listener's methods.
func (m *Memory) receivers(to oslo.Target, fanout bool) (found []*listener) {
	for _, l := range m.listeners {
		switch {
		case l.Topic != to.Topic || !m.connected(l.host):
		case fanout:
			found = append(found, l)
		case l.Queues != oslo.Fanout && (to.Server == "" || to.Server == l.host):
			return []*listener{l}
		}
	}
	return found
}

func (l *listener) add(job func(context.Context)) {
	l.backlog = append(l.backlog, job)
	l.bell.Ring()
}

func (l *listener) addCast(to oslo.Target, method string, r oslo.Request) {
	l.add(func(ctx context.Context) {
		_, err := l.Invoke(ctx, to, method, r)
		if err != nil {
			l.log.WithError(err).WithField("method", method).Warn("a cast was dropped")
		}
	})
}

// announce hands a listener what was kept for it, and tells it that it listens.
func (m *Memory) announce(l *listener) {
	if l.Keep {
		queue := keptQueue{l.host, l.Topic}
		casts, known := m.kept[queue]
		if !known {
			l.addCast(oslo.Target{Namespace: l.Namespace, Version: l.Version}, oslo.LossMethod, oslo.Request{Fanout: true})
		}
		for _, deliver := range casts {
			deliver(l)
		}
		m.kept[queue] = nil
	}
	if l.OnListening != nil {
		l.add(func(context.Context) { l.OnListening() })
	}
}

// connection implements Transport.
type connection struct {
	*Memory
	host string
	log  *logrus.Entry
}

func (c connection) AwaitConnection(ctx context.Context) error {
	for {
		c.mu.Lock()
		connected, started := c.connected(c.host), c.started.Next()
		c.mu.Unlock()
		if connected {
			return nil
		}
		select {
		case <-started:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", rpc.ErrDisconnected, ctx.Err())
		}
	}
}

func (c connection) Call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	encoded, err := json.Marshal(args)
	if err != nil {
		return err
	}
	c.mu.Lock()
	receivers := c.receivers(to, false)
	c.mu.Unlock()
	if len(receivers) == 0 {
		return rpc.ErrNoListener
	}
	answer, err := receivers[0].Invoke(ctx, to, method, oslo.Request{Args: encoded, Call: true})
	if err != nil {
		return err
	}
	encoded, err = json.Marshal(answer)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, result)
}

func (c connection) Cast(_ context.Context, to oslo.Target, method string, args any) error {
	return c.cast(to, method, args, false)
}

func (c connection) Fanout(_ context.Context, to oslo.Target, method string, args any) error {
	return c.cast(to, method, args, true)
}

func (c connection) cast(to oslo.Target, method string, args any, fanout bool) error {
	encoded, err := json.Marshal(args)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	receivers := c.receivers(to, fanout)
	if len(receivers) == 0 && to.Mandatory {
		return rpc.ErrNoListener
	}
	deliver := func(l *listener) { l.addCast(to, method, oslo.Request{Args: encoded, Fanout: fanout}) }
	for _, l := range receivers {
		deliver(l)
	}
	for queue := range c.kept {
		heard := slices.ContainsFunc(receivers, func(l *listener) bool { return l.Keep && l.host == queue.host })
		if fanout && queue.topic == to.Topic && !heard {
			c.kept[queue] = append(c.kept[queue], deliver)
		}
	}
	return nil
}

func (c connection) Listen(ctx context.Context, e oslo.Endpoint) error {
	l, err := c.join(e)
	if err != nil {
		return fmt.Errorf("topic %.100q: %w", e.Topic, err)
	}
	for ctx.Err() == nil {
		c.mu.Lock()
		jobs := slices.Clone(l.backlog)
		c.mu.Unlock()
		for _, job := range jobs {
			job(ctx)
		}
		c.mu.Lock()
		l.backlog = l.backlog[len(jobs):]
		c.mu.Unlock()
		select {
		case <-l.bell:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = slices.DeleteFunc(c.listeners, func(other *listener) bool { return other == l })
	return nil
}

func (c connection) join(e oslo.Endpoint) (*listener, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var others []oslo.Endpoint
	for _, l := range c.listeners {
		if l.host == c.host {
			others = append(others, l.Endpoint)
		}
	}
	if err := e.Check(c.host, others); err != nil {
		return nil, err
	}
	l := &listener{Endpoint: e, host: c.host, log: c.log, bell: wake.NewBell()}
	c.listeners = append(c.listeners, l)
	if c.connected(c.host) {
		c.announce(l)
	}
	return l, nil
}
