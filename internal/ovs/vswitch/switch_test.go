package vswitch_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"go.uber.org/goleak"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// running is a Switch whose Run has been called.
type running struct {
	*vswitch.Switch
	log  *logtest.Hook
	done chan struct{}
	err  error // Run's, once done is closed
	stop func()
}

func launch(t testing.TB, opts vswitch.Options) *running {
	logger, hook := logtest.NewNullLogger()
	r := &running{Switch: vswitch.New(opts, logrus.NewEntry(logger)), log: hook, done: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(r.done)
		r.err = r.Run(ctx)
	}()
	r.stop = func() { cancel(); <-r.done }
	t.Cleanup(r.stop)
	return r
}

func connect(t testing.TB, opts vswitch.Options) *running {
	t.Helper()
	r := launch(t, opts)
	if err := r.AwaitConnected(patient(t)); err != nil {
		t.Fatal(err)
	}
	return r
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
	t.Cleanup(cancel)
	return ctx
}

// setUp gives a switch with the bridge br0.
func setUp(t testing.TB) (*testlab.Switch, *running) {
	t.Helper()
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	return sw, connect(t, vswitch.Options{Endpoint: sw.DB()})
}

// catchUp waits until the mirror shows all that was written so far.
func catchUp(t testing.TB, sw *testlab.Switch, s *running) {
	t.Helper()
	sw.Vsctl("set", "Open_vSwitch", ".", "external_ids:marker="+rand.Text()) // only a real change moves cur_cfg
	cfg := sw.Vsctl("get", "Open_vSwitch", ".", "cur_cfg")
	testlab.Eventually(t, "the mirror to catch up", func() bool { return fmt.Sprint(s.System().CurCfg) == cfg })
}

func equal[V any](t testing.TB, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func port(t testing.TB, s *running, name string) vswitch.Port {
	t.Helper()
	p, ok := s.Port(name)
	if !ok {
		t.Fatalf("no port %s", name)
	}
	return p
}

// matchesSnapshot checks the mirror, built from differences, against a fresh read.
func matchesSnapshot(t *testing.T, sw *testlab.Switch, s *running) {
	t.Helper()
	catchUp(t, sw, s)
	snap, err := vswitch.Snapshot(patient(t), vswitch.Options{Endpoint: sw.DB()})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "system", s.System(), snap.System())
	equal(t, "bridges", s.Bridges(), snap.Bridges())
	for _, b := range snap.Bridges() {
		equal(t, "ports of "+b.Name, s.Ports(b.Name), snap.Ports(b.Name))
	}
}

func TestPortShowsBothRows(t *testing.T) {
	sw, s := setUp(t)
	sw.Vsctl("add-port", "br0", "p", "tag=5", "vlan_mode=native-tagged", "trunks=9,7", "other_config:a=b",
		"--", "set", "Interface", "p", "type=dummy", "ofport_request=12", "external_ids:iface-id=x", "options:ifindex=3")
	sw.Vsctl("add-port", "br0", "broken", "--", "set", "Interface", "broken", "type=nonsense")
	sw.Vsctl("add-bond", "br0", "bond", "m1", "m2", "tag=3")
	sw.Vsctl("--id=@i", "create", "Interface", "name=inner", "type=dummy",
		"--", "--id=@p", "create", "Port", "name=outer", "interfaces=@i", "--", "add", "Bridge", "br0", "ports", "@p")
	catchUp(t, sw, s)

	equal(t, "port", port(t, s, "p"), vswitch.Port{
		UUID: sw.Vsctl("get", "Port", "p", "_uuid"), Name: "p", Bridge: "br0",
		Tag: 5, VLANMode: "native-tagged", Trunks: []int{7, 9}, OtherConfig: map[string]string{"a": "b"},
		Interface: "p", Type: "dummy", OFPort: 12, OFPortRequest: 12,
		ExternalIDs: map[string]string{"iface-id": "x"}, Options: map[string]string{"ifindex": "3"},
	})
	equal(t, "bond", port(t, s, "bond"), vswitch.Port{UUID: sw.Vsctl("get", "Port", "bond", "_uuid"), Name: "bond", Bridge: "br0", Tag: 3})
	if p := port(t, s, "broken"); p.OFPort != -1 || p.Error == "" {
		t.Errorf("broken port: %+v", p)
	}
	if p := port(t, s, "outer"); p.Interface != "inner" || p.OFPort != sw.OFPort("inner") {
		t.Errorf("port named apart from its interface: %+v", p)
	}
	port(t, s, "p").ExternalIDs["iface-id"] = "scribble"
	equal(t, "after a caller edits its copy", port(t, s, "p").ExternalIDs["iface-id"], "x")

	sw.Vsctl("set", "Open_vSwitch", ".", "other_config:hw-offload=true", "ovs_version=\"9.9\"")
	catchUp(t, sw, s)
	if sys := s.System(); !sys.HardwareOffload || sys.Version != "9.9" ||
		!slices.Contains(sys.DatapathTypes, "netdev") || !slices.Contains(sys.InterfaceTypes, "patch") {
		t.Errorf("system: %+v", sys)
	}
}

func TestChangesNameWhatChanged(t *testing.T) {
	sw, s := setUp(t)
	equal(t, "first changes", s.TakeChanges(), vswitch.Changes{Ports: []string{"br0"}, Bridges: true, System: true, Connection: true})
	for _, step := range []struct {
		vsctl   []string
		ports   []string
		bridges bool
	}{
		{[]string{"add-port", "br0", "a", "--", "add-port", "br0", "b"}, []string{"a", "b"}, false},
		{[]string{"set", "Port", "a", "tag=1", "trunks=1,2", "other_config:k=1", "other_config:j=\"\""}, []string{"a"}, false},
		{[]string{"set", "Port", "a", "tag=2", "trunks=2,3", "other_config:k=2"}, []string{"a"}, false},
		{[]string{"clear", "Port", "a", "tag", "trunks", "other_config"}, []string{"a"}, false},
		{[]string{"set", "Interface", "b", "external_ids:iface-id=x"}, []string{"b"}, false},
		{[]string{"set", "Interface", "b", "other_config:unwatched=1"}, nil, false},
		{[]string{"del-port", "a", "--", "add-port", "br0", "a"}, []string{"a"}, false},
		{[]string{"add-br", "br1"}, []string{"br1"}, true},
		{[]string{"--id=@p", "get", "Port", "b", "--", "remove", "Bridge", "br0", "ports", "@p", "--", "add", "Bridge", "br1", "ports", "@p"}, []string{"b"}, false},
		{[]string{"set-controller", "br1", "punix:br1.a"}, nil, true},
		{[]string{"set", "Controller", "br1", "target=\"punix:br1.b\""}, nil, true},
		{[]string{"del-br", "br1", "--", "add-br", "br1"}, []string{"b", "br1"}, true},
		{[]string{"del-br", "br0"}, []string{"a", "br0"}, true},
	} {
		sw.Vsctl(step.vsctl...)
		matchesSnapshot(t, sw, s)
		select {
		case <-s.Wake():
		default:
			t.Errorf("%v: no wake-up", step.vsctl)
		}
		equal(t, fmt.Sprint(step.vsctl), s.TakeChanges(), vswitch.Changes{Ports: step.ports, Bridges: step.bridges, System: true})
	}
}

func TestNoPassingAbsence(t *testing.T) {
	sw, s := setUp(t)
	sw.Plug("br0", "a", "", "")
	catchUp(t, sw, s)
	first := port(t, s, "a").UUID

	ctx, cancel := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		for ctx.Err() == nil {
			if p, ok := s.Port("a"); !ok || p.Bridge != "br0" || p.Interface != "a" || len(s.Ports("br0")) != 2 {
				t.Errorf("port a read as %+v, present %v", p, ok)
				return
			}
		}
	})
	for range 10 {
		sw.Vsctl("--no-wait", "del-port", "a", "--", "add-port", "br0", "a")
	}
	sw.OVSDB.Restart()
	catchUp(t, sw, s)
	if port(t, s, "a").UUID == first {
		t.Error("a port added again kept its UUID")
	}
}
