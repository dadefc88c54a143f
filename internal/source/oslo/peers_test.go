package oslo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

const python = "/usr/bin/python3"

// site is one test's corner of the broker. Both ends read the same configuration file.
type site struct {
	*testing.T
	exchange, goTopic, pyTopic, file string
}

// newSite takes the lines of [oslo_messaging_rabbit], and the brokers' addresses if not the plain one.
func newSite(t *testing.T, options string, brokers ...string) *site {
	needRabbit(t)
	name := newID()[:8]
	s := &site{T: t, exchange: "x" + name, goTopic: "go" + name, pyTopic: "py" + name}
	if len(brokers) == 0 {
		brokers = []string{rabbit.plain}
	}
	dir := t.TempDir()
	s.file = writeFile(dir, "neutron.conf", fmt.Sprintf(`[DEFAULT]
host = go
transport_url = rabbit://%s@%s/
control_exchange = %s
rpc_ping_enabled = true
[securitygroup]
firewall_driver = noop
[oslo_concurrency]
lock_path = %s
[oslo_messaging_rabbit]
kombu_reconnect_delay = 0.05
rabbit_retry_interval = 1
rabbit_retry_backoff = 0
%s
`, credentials, strings.Join(brokers, ","+credentials+"@"), s.exchange, dir, options))
	return s
}

type text struct {
	Text string `json:"text"`
}

// node is a Bus that serves the site's goTopic.
type node struct {
	*Bus
	t       *testing.T
	logs    *test.Hook
	stop    func()
	release chan struct{}

	mu       sync.Mutex
	notes    []string
	connects int
	down     error
}

func (s *site) node(adjust ...func(*config.Config)) *node {
	cfg := must(config.Load([]string{"--config-file", s.file, "--config-dir", s.TempDir()}, nil))
	cfg.Rabbit.RetryInterval = 50 * time.Millisecond
	for _, f := range adjust {
		f(cfg)
	}
	log, logs := test.NewNullLogger()
	log.SetLevel(logrus.TraceLevel)
	n := &node{Bus: must(New(cfg, logrus.NewEntry(log))), t: s.T, logs: logs, release: make(chan struct{})}
	echo := func(_ context.Context, r Request) (any, error) {
		var args text
		err := json.Unmarshal(r.Args, &args)
		n.mu.Lock()
		defer n.mu.Unlock()
		if err == nil {
			n.notes = append(n.notes, args.Text)
		}
		return args.Text, err
	}
	methods := map[string]Handler{
		"note":  echo,
		"fail":  func(context.Context, Request) (any, error) { return nil, errors.New("as asked") },
		"panic": func(context.Context, Request) (any, error) { panic("as asked") },
		"hang": func(ctx context.Context, _ Request) (any, error) {
			select {
			case <-ctx.Done():
			case <-n.release:
			}
			return "released", nil
		},
	}
	n.Serve(Endpoint{Topic: s.goTopic, Queues: Shared | Host | Fanout, Version: "1.7", Methods: methods})
	n.Serve(Endpoint{Topic: s.goTopic + "-other", Queues: Fanout, Methods: methods})

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		n.Run(ctx, func(err error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.down = err
			if err == nil {
				n.connects++
			}
		})
	})
	n.stop = func() {
		cancel()
		running.Wait()
	}
	s.Cleanup(func() {
		n.stop()
		if strings.Contains(n.logText(), "s3cret") {
			s.Error("the password is in the log")
		}
		if s.Failed() {
			s.Log(n.logText())
		}
	})
	return n
}

func (n *node) logText() string {
	var all strings.Builder
	for _, e := range n.logs.AllEntries() {
		all.WriteString(must(e.String()))
	}
	return all.String()
}

func (n *node) await(what string, ok func() bool) {
	n.t.Helper()
	testlab.Eventually(n.t, what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return ok()
	})
}

func (n *node) connected(times int) *node {
	n.t.Helper()
	n.await(fmt.Sprint("connection ", times), func() bool { return n.connects >= times && n.down == nil })
	return n
}

func (n *node) failsWith(reason string) {
	n.t.Helper()
	n.await("a failure with "+reason, func() bool { return n.down != nil && strings.Contains(n.down.Error(), reason) })
}

// hears waits for the last of the notes, and checks that exactly these have come since the last check.
func (n *node) hears(want ...string) {
	n.t.Helper()
	n.await("note "+want[len(want)-1], func() bool { return slices.Contains(n.notes, want[len(want)-1]) })
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(n.notes, want) {
		n.t.Fatalf("heard %q, want %q", n.notes, want)
	}
	n.notes = nil
}

// works checks a call, a cast and a fanout from the node to itself.
func (n *node) works(topic string) {
	n.t.Helper()
	ctx, to := n.t.Context(), Target{Topic: topic, Server: "go"}
	must(0, n.Call(ctx, to, "note", text{"call"}, nil))
	must(0, n.Cast(ctx, to, "note", text{"cast"}))
	n.hears("call", "cast")
	must(0, n.Fanout(ctx, to, "note", text{"fanout"}))
	n.hears("fanout")
}

// order tells the Python peer what to send.
type order struct {
	Op, Topic, Server, Version, Namespace, Method, Text string
	Monitor                                             int
}

type outcome struct{ Result, Error string }

// python starts oslo.messaging, and returns a way to make it send.
func (s *site) python() func(order) outcome {
	testlab.Need(s, python)
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	cmd := exec.CommandContext(ctx, python, "testdata/peer.py", s.file, s.pyTopic)
	unavailable := s.Skipf
	if os.Getenv("CI") == "true" {
		unavailable = s.Fatalf
	}
	s.Cleanup(cancel)
	if !hasOslo() {
		unavailable("python3-oslo.messaging is not installed")
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	in, out := json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	s.Cleanup(func() {
		_ = cmd.Wait()
		if s.Failed() {
			s.Log(stderr.String())
		}
	})
	read := func() (o outcome) {
		if err := out.Decode(&o); err != nil {
			s.Errorf("the Python peer: %v", err)
		}
		return o
	}
	read()
	return func(o order) outcome {
		must(0, in.Encode(o))
		return read()
	}
}

var hasOslo = sync.OnceValue(func() bool {
	return exec.Command(python, "-c", "import importlib.util as u; assert u.find_spec('oslo_messaging')").Run() == nil
})
