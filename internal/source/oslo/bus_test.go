package oslo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	transientQuorum = "rabbit_quorum_queue = true\nrabbit_transient_quorum_queue = true\nrabbit_quorum_delivery_limit = 5\n"
	streams         = transientQuorum + "rabbit_stream_fanout = true\nrabbit_qos_prefetch_count = 50\n"
	// Zed knows only the misspelt name, and the newest release only the right one.
	memoryLength = "rabbit_quroum_max_memory_length = 9\nrabbit_quorum_max_memory_length = 9\n"
)

func stableNames(c *config.Config) {
	c.Rabbit.UseQueueManager, c.Rabbit.Hostname, c.Rabbit.ProcessName = true, c.RPC.ControlExchange, "agent"
}

func rawNote(id, text string) string {
	return fmt.Sprintf(`{"method": "note", "_unique_id": %q, "args": {"text": %q}}`, id, text)
}

func TestWithPython(t *testing.T) {
	for name, c := range map[string]struct {
		options string
		current bool
	}{
		"default":          {},
		"durable":          {options: "amqp_durable_queues = true\nrabbit_ha_queues = true\nenable_cancel_on_failover = true"},
		"auto-delete":      {options: "amqp_auto_delete = true"},
		"quorum":           {options: "rabbit_quorum_queue = true\nrabbit_quorum_delivery_limit = 3\n" + memoryLength},
		"transient quorum": {options: transientQuorum, current: true},
		"streams":          {options: streams, current: true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.current {
				testlab.NeedPlatform(t, testlab.CurrentRelease) // Debian 12's oslo.messaging lacks these options.
			}
			t.Parallel()
			s := newSite(t, c.options)
			py := s.python()
			n := s.node().connected(1)
			ctx, to := t.Context(), Target{Topic: s.pyTopic, Version: "1.2"}

			var echo struct {
				Text  string
				Admin bool
			}
			if err := n.Call(ctx, to, "echo", text{`é "<>\`}, &echo); err != nil || echo.Text != `é "<>\` || !echo.Admin {
				t.Fatalf("echo gave %+v, %v", echo, err)
			}
			var remote *RemoteError
			if err := n.Call(ctx, to, "fail", text{"why"}, nil); !errors.As(err, &remote) || remote.Class != "ValueError" || remote.Message != "why" {
				t.Errorf("fail gave %v", err)
			}
			must(0, n.Cast(ctx, Target{Topic: s.pyTopic, Server: "py"}, "note", text{"cast"}))
			must(0, n.Fanout(ctx, to, "note", text{"fanout"}))
			testlab.Eventually(t, "Python's notes", func() bool {
				var notes []string
				must(0, n.Call(ctx, to, "notes", struct{}{}, &notes))
				return slices.Equal(notes, []string{"cast", "fanout"})
			})

			for _, o := range []order{{Op: "call"}, {Op: "call", Server: "go"}, {Op: "cast", Server: "go"}, {Op: "fanout"}} {
				o.Topic, o.Method, o.Text = s.goTopic, "note", o.Op+o.Server
				if got := py(o); got.Error != "" || o.Op == "call" && got.Result != o.Text {
					t.Fatalf("%+v gave %+v", o, got)
				}
				n.hears(o.Text)
			}

			// Queues and exchanges that Python made must be declared alike.
			s.goTopic = s.pyTopic
			twin := s.node(func(c *config.Config) { c.Host = "py" }).connected(1)
			if log := n.logText() + twin.logText(); strings.Contains(log, "level=warn") {
				t.Errorf("warnings:\n%s", log)
			}
		})
	}
}

func TestErrorRepliesAsProbesExpect(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	py, n := s.python(), s.node().connected(1)
	for _, c := range []struct{ method, version, want string }{
		{"pod_health_probe_method_ignore_errors", "", "NoSuchMethod Endpoint does not support RPC method pod_health_probe_method_ignore_errors"},
		{"note", "1.8", "UnsupportedVersion Endpoint does not support RPC version 1.8. Attempted method: note"},
		{"note", "2.0", "Endpoint does not support RPC version 2.0"},
		{"fail", "1.7", "RuntimeError: as asked"},
		{"panic", "", "as asked"},
		{"oslo_rpc_server_ping", "", "pong"},
	} {
		got := py(order{Op: "call", Topic: s.goTopic, Server: "go", Method: c.method, Version: c.version})
		if !strings.Contains(got.Result+got.Error, c.want) {
			t.Errorf("%s %s gave %+v, want %q", c.method, c.version, got, c.want)
		}
	}
	time.AfterFunc(5*time.Second, func() { close(n.release) })
	if got := py(order{Op: "call", Topic: s.goTopic, Method: "hang", Monitor: 3}); got.Result != "released" {
		t.Errorf("a call that outlasts the caller's patience gave %+v", got)
	}
}

func TestPingIsOffByDefault(t *testing.T) {
	s := newSite(t, "")
	n := s.node(func(c *config.Config) { c.RPC.PingEnabled = false }).connected(1)
	var remote *RemoteError
	if err := n.Call(t.Context(), Target{Topic: s.goTopic}, "oslo_rpc_server_ping", struct{}{}, nil); !errors.As(err, &remote) || remote.Class != "NoSuchMethod" {
		t.Errorf("got %v", err)
	}
}

func TestLostQueuesComeBack(t *testing.T) {
	for name, options := range map[string]string{"classic": "", "quorum": transientQuorum} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, options)
			n := s.node().connected(1)
			for i, queue := range []string{n.replyQueue, n.fanoutQueue, s.goTopic + ".go"} {
				deleteQueue(queue)
				n.connected(i + 2).works(s.goTopic)
			}
		})
	}
}

// A consumer that outranks the agent's stands for a broker's node that delivers nothing.
func TestAReplyQueueThatDeliversNothingIsMadeAnew(t *testing.T) {
	s := newSite(t, transientQuorum)
	deaf, patient := s.node().connected(1), newSite(t, transientQuorum).node().connected(1)
	timeOut := func(n *node, method string) {
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := n.Call(short, Target{Topic: n.topics[0].Topic}, method, text{"lost"}, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s gave %v", method, err)
		}
	}
	timeOut(patient, "hang")
	must(0, admin(func(ch *amqp.Channel) error {
		must(ch.Consume(deaf.replyQueue, "", true, false, false, false, amqp.Table{"x-priority": int32(1)}))
		timeOut(deaf, "note")
		deaf.hears("lost")
		deaf.connected(2).works(s.goTopic)
		return nil
	}))
	if log := patient.logText(); strings.Contains(log, "unavailable") {
		t.Errorf("a server that is slow has cost the connection:\n%s", log)
	}
}

func TestFailover(t *testing.T) {
	for name, fault := range map[string]cableState{"cut": cut, "silent": silent} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needRabbit(t)
			first, second := newCable(t), newCable(t)
			s := newSite(t, "heartbeat_timeout_threshold = 2", first.address, second.address)
			n := s.node().connected(1)
			if !first.used() {
				first = second
			}
			call := make(chan error)
			go func() { call <- n.Call(t.Context(), Target{Topic: s.goTopic}, "hang", struct{}{}, nil) }()
			testlab.Eventually(t, "the call to be served", func() bool { return len(n.answering) == 1 })
			first.set(fault)
			if err := <-call; !errors.Is(err, ErrDown) {
				t.Errorf("the call in flight gave %v", err)
			}
			n.connected(2).works(s.goTopic)
		})
	}
}

func TestBrokerThatNeverAnswers(t *testing.T) {
	t.Parallel()
	needRabbit(t)
	c := newCable(t)
	c.set(silent)
	s := newSite(t, "", c.address)
	n := s.node()
	if err := n.Call(t.Context(), Target{Topic: s.goTopic}, "note", text{}, nil); !errors.Is(err, ErrDown) {
		t.Errorf("a call without a connection gave %v", err)
	}
	testlab.Eventually(t, "an attempt", c.used)
	n.failsWith("no answer within")
	c.set(passing)
	n.connected(1).works(s.goTopic)
}

func TestWrongPassword(t *testing.T) {
	t.Parallel()
	newSite(t, "").node(func(c *config.Config) {
		c.RPC.TransportURL = "rabbit://lab:s3cret-wrong@" + rabbit.plain
	}).failsWith("username or password")
}

func TestTLS(t *testing.T) {
	needRabbit(t)
	byName := strings.Replace(rabbit.secure, "127.0.0.1", "localhost", 1)
	const trusted, anyName = "ssl_ca_file = DIR/ca.pem\n", "ssl_enforce_hostname_verification = false\n"
	const rightName = "ssl_enforce_hostname_verification = true\n"
	for name, c := range map[string]struct{ options, address, failure string }{
		"unchecked":          {"rabbit_login_method = PLAIN", rabbit.secure, ""},
		"checked":            {trusted + rightName, byName, ""},
		"name not checked":   {trusted + anyName, rabbit.secure, ""},
		"wrong name":         {trusted + rightName, rabbit.secure, "not for 127.0.0.1"},
		"wrong authority":    {"ssl_ca_file = DIR/stranger.pem\n" + anyName, rabbit.secure, "unknown authority"},
		"client certificate": {trusted + "ssl_cert_file = DIR/lab.pem\nssl_key_file = DIR/lab.key\nrabbit_login_method = EXTERNAL", byName, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "ssl = true\n"+strings.ReplaceAll(c.options, "DIR", rabbit.dir), c.address)
			if n := s.node(); c.failure != "" {
				n.failsWith(c.failure)
			} else {
				n.connected(1).works(s.goTopic)
			}
		})
	}
}

func TestCleanStopLeavesNoQueue(t *testing.T) {
	for name, options := range map[string]string{"classic": "", "quorum": transientQuorum} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, options)
			for range 10 {
				n := s.node().connected(1)
				if !queueExists(n.fanoutQueue) || !queueExists(n.replyQueue) {
					t.Fatal("a running bus lacks a queue")
				}
				n.stop()
				if queueExists(n.fanoutQueue) || queueExists(n.replyQueue) {
					t.Fatal("a queue is left")
				}
			}
		})
	}
}

func TestAReplyQueueWithAStableNameOutlastsAStop(t *testing.T) {
	n := newSite(t, "").node(stableNames).connected(1)
	n.stop()
	if queueExists(n.fanoutQueue) || !queueExists(n.replyQueue) {
		t.Errorf("the fanout queue is there: %t, and the reply queue: %t", queueExists(n.fanoutQueue), queueExists(n.replyQueue))
	}
}

func TestBacklogOfAnEarlierRunIsDiscarded(t *testing.T) {
	for name, options := range map[string]string{"classic": "", "quorum": transientQuorum, "streams": streams} {
		t.Run(name, func(t *testing.T) {
			needRabbit(t)
			c := newCable(t)
			s := newSite(t, options, c.address)
			killed := s.node(stableNames).connected(1)
			c.set(cut)
			killed.failsWith("")
			killed.stop()
			publishRaw(s.exchange, s.goTopic+".go", rawNote("1", "stale cast"))
			publishRaw(fanoutExchange(s.goTopic), "", rawNote("2", "stale fanout"))
			c.set(passing)
			n := s.node(stableNames).connected(1)
			if n.replyQueue != killed.replyQueue || n.fanoutQueue != killed.fanoutQueue {
				t.Error("the queues' names are not stable")
			}
			n.works(s.goTopic)
		})
	}
}

func TestStreamResumes(t *testing.T) {
	t.Parallel()
	needRabbit(t)
	c := newCable(t)
	s := newSite(t, streams, c.address)
	n, stream := s.node().connected(1), fanoutExchange(s.goTopic)
	// The first gap comes before any message has given us an offset.
	for round := range 3 {
		c.set(cut)
		n.failsWith("")
		a, b := fmt.Sprint("a", round), fmt.Sprint("b", round)
		publishRaw(stream, "", rawNote(a, a), rawNote(b, b))
		c.set(passing)
		n.connected(round+2).hears(a, b)
	}
	deleteQueue(stream)
	n.connected(5)
	publishRaw(stream, "", rawNote("new", "on the new stream"))
	n.hears("on the new stream")
}

func TestJoin(t *testing.T) {
	for name, options := range map[string]string{"classic": "", "streams": streams} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, options)
			n, late := s.node().connected(1), Target{Topic: s.goTopic + "-late"}
			must(0, n.Fanout(t.Context(), late, "note", text{"before"}))
			must(0, n.Join(t.Context(), Endpoint{Topic: late.Topic, Queues: Fanout, Methods: n.topics[0].Methods}))
			must(0, n.Fanout(t.Context(), late, "note", text{"after"}))
			n.hears("after")
			n.works(s.goTopic)
			n.await("no reconnect", func() bool { return n.connects == 1 })

			n.session.Load().fail(errors.New("as asked"))
			must(0, n.connected(2).Fanout(t.Context(), late, "note", text{"on the next connection"}))
			n.hears("on the next connection")
		})
	}
}

func TestBadMessagesAreDroppedAndRepeatsActOnce(t *testing.T) {
	s := newSite(t, "")
	n := s.node().connected(1)
	bad := []string{
		"", "null", "[]", "{", `{"oslo.version": "2.0", "oslo.message": "{"}`, `{"oslo.version": "3.0", "oslo.message": "{}"}`,
		`{"method": 7}`, `{"method": "unknown"}`, `{"method": "panic"}`, `{"method": "note", "args": {"text": 1}}`,
		strings.Repeat("[", 100_000), rawNote("big", strings.Repeat("x", maxRequestSize)), rawNote(strings.Repeat("i", 300), "long id"),
	}
	began := time.Now()
	publishRaw(s.exchange, s.goTopic+".go", slices.Concat(bad, bad, []string{rawNote("1", "once"), rawNote("1", "once"), rawNote("2", "last")})...)
	n.hears("once", "last")
	if got := n.Dropped(); got != uint64(2*len(bad)) {
		t.Errorf("dropped %d, want %d", got, 2*len(bad))
	}
	refilled := int(time.Since(began).Minutes() * dropLogsPerMinute)
	if got := strings.Count(n.logText(), "message dropped"); got < dropLogsPerMinute || got > dropLogsPerMinute+refilled {
		t.Errorf("logged %d drops, want %d and at most %d more", got, dropLogsPerMinute, refilled)
	}
	publishRaw("", n.replyQueue, "{", `{"_msg_id": "unknown", "ending": true}`)
	n.works(s.goTopic)
}

func TestSlowWorkStallsNothingElse(t *testing.T) {
	s := newSite(t, "rabbit_qos_prefetch_count = 1")
	n, ctx := s.node().connected(1), t.Context()
	for range 3 {
		must(0, n.Fanout(ctx, Target{Topic: s.goTopic + "-other"}, "hang", struct{}{}))
	}
	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if err := n.Call(short, Target{Topic: s.goTopic}, "hang", struct{}{}, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	n.works(s.goTopic)
	if err := n.Call(ctx, Target{Topic: "nobody"}, "note", text{}, nil); !errors.Is(err, ErrNoListener) {
		t.Errorf("a call to no one gave %v", err)
	}
}

func TestReplyWaitsForTheCallersQueue(t *testing.T) {
	s := newSite(t, "")
	n, queue := s.node().connected(1), "reply_"+newID()
	publishRaw(s.exchange, s.goTopic, fmt.Sprintf(`{"method": "note", "args": {"text": "late"}, "_msg_id": "1", "_reply_q": %q}`, queue))
	n.hears("late")
	testlab.Eventually(t, "the reply", func() (arrived bool) {
		must(0, admin(func(ch *amqp.Channel) error {
			arrived = must(ch.QueueDeclare(queue, false, false, false, false, nil)).Messages == 1
			return nil
		}))
		return arrived
	})
}

func TestOtherSettingsOnTheBrokerAreTolerated(t *testing.T) {
	s := newSite(t, "")
	s.node().connected(1).stop()
	n := s.node(func(c *config.Config) { c.Rabbit.QuorumQueue = true }).connected(1)
	n.works(s.goTopic)
	if !strings.Contains(n.logText(), "the broker disagrees") {
		t.Error("no warning")
	}
}
