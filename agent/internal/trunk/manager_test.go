package trunk

import (
	"crypto/rand"
	"io"
	"strconv"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab"
)

// countingSource has a trunk without subports for every port, and counts how often each is read.
type countingSource struct {
	source.TrunkSource
	reads map[string]int
}

func (countingSource) WatchTrunks(func(string))                     {}
func (countingSource) FollowTrunk(string)                           {}
func (countingSource) ForgetTrunk(string)                           {}
func (countingSource) ReportTrunk(source.Trunk, source.TrunkStatus) {}
func (countingSource) Port(string) source.Binding                   { return source.Binding{State: source.Bound} }

func (s countingSource) Trunk(parent string) (source.Trunk, bool) {
	s.reads[parent]++
	return source.Trunk{ID: "trunk-" + parent, ParentID: parent}, true
}

// bench is a Manager on a real switch, whose passes the test runs. Its trunk bridge tbr-a has the guest of port a.
type bench struct {
	*Manager
	t     *testing.T
	sw    *testlab.Switch
	reads map[string]int
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, sw: testlab.StartSwitch(t), reads: map[string]int{}}
	log := logrus.NewEntry(&logrus.Logger{Out: io.Discard})
	db, done := vswitch.New(vswitch.Options{Endpoint: b.sw.DB()}, log), make(chan struct{})
	go func() { _ = db.Run(t.Context()); close(done) }()
	t.Cleanup(func() { <-done })
	cfg := &config.Config{}
	cfg.OVS.IntegrationBridge, cfg.OVS.RunDir = "br-int", t.TempDir()
	b.Manager = New(Options{
		Config: cfg, DB: db, Source: countingSource{reads: b.reads}, Dead: vswitch.VLANSpec{Tag: int(pipeline.DeadVLAN)}, Log: log,
		Port: func(string) control.Port { return control.Port{} }, OnProblem: func(string, error) bool { return false },
	})
	b.sw.AddBridge("br-int")
	b.boot("a")
	return b
}

func (b *bench) boot(parent string) {
	b.sw.AddBridge("tbr-" + parent)
	b.sw.Plug("tbr-"+parent, "tap-"+parent, parent, "")
	b.settle()
}

// hear passes on all that the switch has done so far.
func (b *bench) hear() {
	// A write returns when the switch has applied it, and so all before it.
	b.sw.Vsctl("set", "Open_vSwitch", ".", "external_ids:seen="+rand.Text())
	want := b.sw.Vsctl("get", "Open_vSwitch", ".", "next_cfg")
	testlab.Eventually(b.t, "the mirror to catch up", func() bool { return strconv.Itoa(b.DB.System().CurCfg) == want })
	b.SwitchChanged(b.DB.TakeChanges())
}

// settle runs a pass that writes, and one that hears of that.
func (b *bench) settle() {
	for range 2 {
		b.hear()
		b.pass(b.t.Context(), true)
	}
}

func TestOtherTrunksCostNothing(t *testing.T) {
	b := newBench(t)
	clear(b.reads)
	b.boot("b")
	b.sw.Vsctl("get", "Port", "tpi-b", "_uuid")
	b.sw.Vsctl("del-br", "tbr-b")
	b.settle()
	if b.reads["a"] > 0 {
		t.Errorf("a trunk was looked over %d times as another came and went", b.reads["a"])
	}
	b.sw.Vsctl("set", "Bridge", "tbr-a", "external_ids:note=changed")
	b.settle()
	if b.reads["a"] == 0 {
		t.Error("a trunk was not looked over when its own bridge changed")
	}
}

func TestRebootOutlastsFailedWrite(t *testing.T) {
	b := newBench(t)
	patch := func() string { return b.sw.Vsctl("get", "Port", "tpi-a", "_uuid") }
	before := patch()
	b.sw.Vsctl("del-port", "tap-a")
	b.sw.Plug("tbr-a", "tap-a", "a", "")
	b.hear()
	// What the first pass to see the new interface has planned is never written.
	b.removeLinks(rows{Tx: b.DB.Begin(), brInt: "br-int"}, b.bridges["tbr-a"])
	b.settle()
	after := patch()
	if after == before {
		t.Error("the parent keeps its interface on br-int, and so is not reported up anew")
	}
	b.sw.Vsctl("set", "Interface", "tap-a", "external_ids:note=changed")
	b.settle()
	if patch() != after {
		t.Error("the parent was plugged in twice")
	}
}

func TestBridgeMadeAnewBeforeTheNewsOfItsOldPorts(t *testing.T) {
	b := newBench(t)
	patch := func() string { return b.sw.Vsctl("get", "Port", "tpi-a", "_uuid") }
	before := patch()
	passWithNoNewsOfPorts := func() {
		b.hear()
		clear(b.pending.interfaces)
		b.pass(t.Context(), true)
	}
	b.sw.Vsctl("del-br", "tbr-a")
	passWithNoNewsOfPorts()
	b.sw.AddBridge("tbr-a")
	b.sw.Plug("tbr-a", "tap-a", "a", "")
	passWithNoNewsOfPorts()
	b.settle()
	if patch() == before {
		t.Error("the parent keeps its interface on br-int, and so is not reported up anew")
	}
}
