package oslo

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/testlab"
)

func TestListen(t *testing.T) {
	s := newSite(t, "")
	n, send := s.node(), s.python()
	topic := s.goTopic + "-own"
	to := Target{Topic: topic, Server: "go", Namespace: "space"}
	var notes, hanging atomic.Int32
	endpoint := Endpoint{Topic: topic, Queues: Shared | Host | Fanout, Namespace: "space", Version: "1.2", Methods: map[string]Handler{
		"note":  func(context.Context, Request) (any, error) { notes.Add(1); return "noted", nil },
		"ping":  func(context.Context, Request) (any, error) { return nil, nil },
		"fail":  func(context.Context, Request) (any, error) { return nil, errors.New("as asked") },
		"panic": func(context.Context, Request) (any, error) { panic("as asked") },
		"hang": func(ctx context.Context, _ Request) (any, error) {
			hanging.Add(1)
			<-ctx.Done()
			return nil, nil
		},
	}}
	answers := func() {
		t.Helper()
		testlab.Eventually(t, "the listener", func() bool {
			// A call that is in the host queue before the listener starts is discarded.
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return n.Call(ctx, to, "ping", text{}, nil) == nil
		})
	}
	listen := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		var listening sync.WaitGroup
		listening.Go(func() { must(0, n.Listen(ctx, endpoint)) })
		answers()
		return func() {
			cancel()
			listening.Wait()
		}
	}
	stop := listen()
	for _, taken := range []string{topic, s.goTopic, s.goTopic + ".go"} {
		if err := n.Listen(t.Context(), Endpoint{Topic: taken}); err == nil {
			t.Errorf("%s is served twice", taken)
		}
	}

	for _, tc := range []struct{ namespace, method, want string }{
		{"space", "fail", "RuntimeError: as asked"}, {"space", "panic", "panicked"}, {"space", "other", "NoSuchMethod"},
		{"", "note", "UnsupportedVersion"}, {"space", "note", "noted"},
	} {
		if got := send(order{Op: "call", Topic: topic, Namespace: tc.namespace, Method: tc.method}); !strings.Contains(got.Result+got.Error, tc.want) {
			t.Errorf("%s: got %+v, want %s", tc.method, got, tc.want)
		}
	}
	send(order{Op: "cast", Topic: topic, Server: "go", Namespace: "space", Method: "note"})
	send(order{Op: "fanout", Topic: topic, Namespace: "space", Method: "note"})
	testlab.Eventually(t, "a cast and a fanout", func() bool { return notes.Load() == 3 })

	// It lasts through the loss of the connection, and mends the loss of its queue by itself.
	n.session.Load().fail(errors.New("as asked"))
	n.connected(2)
	answers()
	d := &declarer{session: n.session.Load()}
	must(0, d.delete(topic+".go"))
	d.close()
	answers()

	// With its backlog full and all its calls stuck, the Bus's own topics still work.
	var senders sync.WaitGroup
	for range backlogCasts + 2 {
		senders.Go(func() { must(0, n.Cast(t.Context(), to, "hang", text{})) })
	}
	must(0, n.Fanout(t.Context(), to, "hang", text{}))
	senders.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	for range maxAnswering {
		senders.Go(func() { _ = n.Call(ctx, Target{Topic: topic, Namespace: "space"}, "hang", text{}, nil) })
	}
	testlab.Eventually(t, "the stuck handlers", func() bool { return hanging.Load() == maxAnswering+1 })
	n.works(s.goTopic)
	cancel()
	senders.Wait()

	stop()
	listen()()
	n.works(s.goTopic)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.connects != 2 {
		t.Errorf("%d connections, want 2", n.connects)
	}
}

func TestKeptFanoutsOutliveTheListener(t *testing.T) {
	s := newSite(t, "")
	n, send := s.node(), s.python()
	topic := s.goTopic + "-kept"
	heard := make(chan string, 8)
	var hangs atomic.Bool
	note := func(name string) Handler {
		return func(ctx context.Context, _ Request) (any, error) {
			heard <- name
			if hangs.Load() {
				<-ctx.Done()
			}
			return nil, nil
		}
	}
	endpoint := Endpoint{Topic: topic, Queues: Fanout, Keep: true, Methods: map[string]Handler{"one": note("one"), "two": note("two"), LossMethod: note("loss")}}
	expect := func(names ...string) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		var listening sync.WaitGroup
		listening.Go(func() { must(0, n.Listen(ctx, endpoint)) })
		defer listening.Wait()
		defer cancel()
		for _, want := range names {
			if got := <-heard; got != want {
				t.Fatalf("heard %s, want %s", got, want)
			}
		}
	}
	cast := func(method string) { send(order{Op: "fanout", Topic: topic, Method: method}) }

	// A cast whose handler is cut short comes again, which also makes each stop's place in the queue certain.
	hangs.Store(true)
	expect("loss")
	cast("one")
	expect("loss")
	must(0, admin(func(ch *amqp.Channel) error { return ch.ExchangeDelete(keptQueueName(topic, "go"), false, false) }))
	cast("two")
	hangs.Store(false)
	expect("loss", "one", "two", "loss")
}
