package ovnmgr_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	"go.uber.org/goleak"

	"github.com/l2agent/l2agent/agent/internal/ovnmgr"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const switches = "Logical_Switch"

type switchRow struct {
	Name   string `ovsdb:"name"`
	Colour string `ovsdb:"other_config:colour"`
}

// probe is a third party's extension. It notes its calls, and its events as "+a", "-a" and "~a".
type probe[R any] struct {
	name  string
	table *ovn.Table[R]
	api   *ovn.API
	// before runs first in each callback, with what is about to be noted.
	before func(string) error

	mu    sync.Mutex
	notes []string
}

func newProbe(name string, where ...ovn.Condition) *probe[switchRow] {
	p := &probe[switchRow]{name: name}
	p.table = &ovn.Table[switchRow]{Database: ovn.Northbound, Name: switches, Where: where, OnEvent: func(_ context.Context, e ovn.Event[switchRow]) error {
		switch {
		case e.Old == nil:
			return p.note("+" + e.New.Name)
		case e.New == nil:
			return p.note("-" + e.Old.Name)
		}
		return p.note("~" + e.New.Name + ":" + e.Old.Colour + ">" + e.New.Colour)
	}}
	return p
}

func (p *probe[R]) note(text string) error {
	if p.before != nil {
		if err := p.before(text); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notes = append(p.notes, text)
	return nil
}

func (p *probe[R]) take() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	notes := p.notes
	p.notes = nil
	return notes
}

func (p *probe[R]) Name() string                     { return p.name }
func (p *probe[R]) Tables() []ovn.Declaration        { return []ovn.Declaration{p.table.Declare()} }
func (p *probe[R]) ConsumeAPI(api *ovn.API)          { p.api = api; _ = p.note("ConsumeAPI") }
func (p *probe[R]) Initialize(context.Context) error { return p.note("Initialize") }
func (p *probe[R]) Start(context.Context) error      { return p.note("Start") }
func (p *probe[R]) Stop(context.Context) error       { return p.note("Stop") }

// expect compares the notes since the last call, sorted. It relies on a task's coming after all events.
func (p *probe[R]) expect(t *testing.T, want string) {
	t.Helper()
	var done atomic.Bool
	p.api.Schedule("barrier", func(ctx context.Context) error {
		err := p.api.Transact(ctx, ovn.Northbound) // It brings the changes that are under way.
		if err == nil {
			p.api.Schedule("mark", func(context.Context) error { done.Store(true); return nil })
		}
		return err
	})
	testlab.Eventually(t, "a task of "+p.name, done.Load)
	if got := strings.Join(slices.Sorted(slices.Values(p.take())), " "); got != want {
		t.Fatalf("%s noted %q, want %q", p.name, got, want)
	}
}

type rig struct {
	*cloudlab.OVN
	*ovnmgr.Manager
	t    *testing.T
	stop func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{OVN: cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), t: t}
}

func load(t *testing.T, settings string, all ...ovn.Extension) (*config.Config, []ovnmgr.Member, error) {
	t.Helper()
	var names []string
	var definitions []ovn.Definition
	for _, ext := range all {
		names, definitions = append(names, ext.Name()), append(definitions, func() ovn.Extension { return ext })
	}
	file := filepath.Join(t.TempDir(), "a.conf")
	if err := os.WriteFile(file, []byte("[DEFAULT]\nextensions = "+strings.Join(names, ",")+"\n"+settings), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.OVNAgent.Load([]string{"--config-file", file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	members, err := ovnmgr.Load(cfg, definitions)
	return cfg, members, err
}

func (r *rig) run(settings string, all ...ovn.Extension) {
	r.t.Helper()
	cfg, members, err := load(r.t, fmt.Sprintf("[ovs]\novsdb_connection = unix:%s/none\n[ovn]\novn_nb_connection = %s\novn_sb_connection = %s\novsdb_retry_max_interval = 1\n%s",
		r.Dir, r.NB.Remote(), r.SB.Remote(), settings), all...)
	if err == nil {
		r.Manager, err = ovnmgr.New(cfg, members, logrus.NewEntry(&logrus.Logger{Out: io.Discard}), func() {})
	}
	if err != nil {
		r.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Manager.Run(ctx) })
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
}

func (r *rig) awaitReady(extension int) {
	r.t.Helper()
	testlab.Eventually(r.t, "an extension to be ready", func() bool { return r.Extensions()[extension].State == control.Ready })
}

func (r *rig) awaitProblem(extension int, text string) {
	r.t.Helper()
	testlab.Eventually(r.t, "the problem: "+text, func() bool { return strings.Contains(fmt.Sprint(r.Extensions()[extension].Problems), text) })
}

func TestOrderAndOneConnectionForAll(t *testing.T) {
	r := newRig(t)
	r.Nbctl("ls-add", "a", "--", "ls-add", "b", "--", "ls-add", "c", "--", "set", switches, "b", "other_config:colour=red")
	first, second := newProbe("first", ovn.Equal("name", "a")), newProbe("second", ovn.KeyEqual("other_config", "colour", "red"))
	first.before = func(call string) error {
		if _, _, loaded := first.table.Find(func(switchRow) bool { return true }); call == "Initialize" && loaded || call == "Start" && !loaded {
			t.Errorf("in %s, rows loaded: %t", call, loaded)
		}
		return nil
	}
	r.run("", first, second)
	r.awaitReady(0)
	r.awaitReady(1)
	if got := fmt.Sprint(first.take(), second.take()); got != "[ConsumeAPI Initialize Start +a] [ConsumeAPI Initialize Start +b]" {
		t.Errorf("calls: %s", got)
	}
	if dbs := r.Databases(); len(dbs) != 1 || dbs[0].Rows != 2 {
		t.Errorf("databases: %+v", dbs)
	}
	for db, want := range map[*cloudlab.Database]int{r.NB: 1, r.SB: 0} {
		if got := db.Members[0].Appctl("memory/show"); strings.Contains(got, "sessions:1") != (want == 1) || strings.Contains(got, "sessions:2") {
			t.Errorf("%s should have %d session(s): %s", db.Name, want, got)
		}
	}
	if err := first.api.Transact(t.Context(), ovn.Southbound); err == nil || !strings.Contains(err.Error(), "declared no table") {
		t.Errorf("a transaction on an undeclared database gave %v", err)
	}

	// Each sees its own selection, also of rows that the connection already has for the other.
	first.table.Select(ovn.Equal("name", "b"), ovn.Equal("name", "c"))
	first.expect(t, "+b +c -a")
	r.Nbctl("set", switches, "b", "other_config:colour=blue", "--", "set", switches, "c", "other_config:unread=1")
	first.expect(t, "~b:red>blue")
	second.expect(t, "-b")
	r.stop()
	if got := fmt.Sprint(first.take()); got != "[Stop]" {
		t.Errorf("at the end: %s", got)
	}
}

// O3
func TestMissedChangesArriveBeforeAnyTask(t *testing.T) {
	r := newRig(t)
	r.Nbctl("ls-add", "same", "--", "ls-add", "goes", "--", "ls-add", "changes")
	p := newProbe("p", ovn.All()...)
	r.run("", p)
	r.awaitReady(0)
	p.take()

	server := r.NB.Members[0]
	server.Kill()
	testlab.Eventually(t, "the loss to show", func() bool { return p.api.OutOfTouch(ovn.Northbound) > 0 })
	var seen atomic.Pointer[[]string]
	p.api.Schedule("look", func(context.Context) error { seen.Store(new(p.take())); return nil })
	r.OVN.Run("ovsdb-tool", "transact", server.File, `["OVN_Northbound",
		{"op":"delete","table":"Logical_Switch","where":[["name","==","goes"]]},
		{"op":"insert","table":"Logical_Switch","row":{"name":"comes"}},
		{"op":"update","table":"Logical_Switch","where":[["name","==","changes"]],"row":{"other_config":["map",[["colour","red"]]]}}]`)
	server.Start()
	testlab.Eventually(t, "the task", func() bool { return seen.Load() != nil })
	if got := fmt.Sprint(slices.Sorted(slices.Values(*seen.Load()))); got != "[+comes -goes ~changes:>red]" {
		t.Errorf("before the task came %s", got)
	}
}

func TestFailuresStayWithTheirRowAndExtension(t *testing.T) {
	r := newRig(t)
	var broken atomic.Bool
	broken.Store(true)
	thaw := make(chan struct{})
	unborn, faulty, frozen, sound := newProbe("unborn", ovn.All()...), newProbe("faulty", ovn.All()...), newProbe("frozen", ovn.All()...), newProbe("sound", ovn.All()...)
	unborn.before = func(call string) error {
		if call == "Initialize" && broken.Load() {
			return errors.New("not yet")
		}
		return nil
	}
	faulty.before = func(call string) error {
		if call == "+a" && broken.Load() {
			panic("bad row")
		}
		return nil
	}
	frozen.before = func(call string) error {
		if call == "+a" {
			<-thaw
		}
		return nil
	}
	r.run("[agent]\nextension_timeout = 1", unborn, faulty, frozen, sound)
	for i, p := range []*probe[switchRow]{faulty, frozen, sound} {
		r.awaitReady(i + 1)
		p.take()
	}
	r.Nbctl("ls-add", "a")
	r.awaitProblem(0, "Initialize: not yet")
	r.awaitProblem(1, "panic: bad row")
	r.awaitProblem(2, "has not returned within 1s")
	r.Nbctl("ls-add", "b", "--", "ls-add", "brief")
	sound.expect(t, "+a +b +brief")
	faulty.expect(t, "+b +brief")
	r.Nbctl("ls-del", "brief")
	sound.expect(t, "-brief")
	if queued := r.Extensions()[2].Queued; queued != 1 {
		t.Errorf("%d rows wait for the frozen extension, want 1", queued)
	}
	sound.api.Schedule("chore", func(context.Context) error { return unborn.before("Initialize") })
	r.awaitProblem(3, "chore: not yet")

	broken.Store(false)
	close(thaw)
	for i := range 4 {
		r.awaitReady(i)
	}
	unborn.expect(t, "+a +b ConsumeAPI Initialize Start")
	faulty.expect(t, "+a -brief")
	frozen.expect(t, "+a +b")
}

func TestRowsAreWrittenAndRead(t *testing.T) {
	type port struct {
		Name      string            `ovsdb:"name"`
		Enabled   *bool             `ovsdb:"enabled"`
		Up        *bool             `ovsdb:"up"`
		Tag       int               `ovsdb:"tag_request"`
		Addresses []string          `ovsdb:"addresses"`
		Options   map[string]string `ovsdb:"options"`
		MTU       int               `ovsdb:"options:neutron:mtu"`
		Later     string            `ovsdb:"of_a_later_release,optional"`
	}
	const ports = "Logical_Switch_Port"
	r := newRig(t)
	p := &probe[port]{name: "p", table: &ovn.Table[port]{Database: ovn.Northbound, Name: ports, Where: []ovn.Condition{ovn.Includes("addresses", "unknown")}}}
	r.run("", p)
	r.awaitReady(0)
	check := func(want port, ops ...ovn.Operation) ovn.UUID {
		t.Helper()
		if err := p.api.Transact(t.Context(), ovn.Northbound, ops...); err != nil {
			t.Fatal(err)
		}
		id, got, _ := p.table.Find(func(port) bool { return true })
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		return id
	}
	made := ovn.NewUUID("port")
	id := check(port{Name: "a", Enabled: new(false), Tag: 7, Addresses: []string{"router", "unknown"}, Options: map[string]string{"neutron:mtu": "1400"}, MTU: 1400},
		ovn.Insert(ports, made, ovn.Set("name", "a"), ovn.Set("enabled", false), ovn.Set("tag_request", 7), ovn.Add("addresses", "unknown"),
			ovn.Add("addresses", "router"), ovn.SetKey("options", "neutron:mtu", "1400")),
		ovn.Insert(switches, ovn.NewUUID("switch"), ovn.Add("ports", made)))
	check(port{Name: "a", Tag: 8, Addresses: []string{"unknown"}},
		ovn.Update(ports, id, ovn.Clear("enabled"), ovn.Increment("tag_request"), ovn.Remove("addresses", "router"), ovn.RemoveKey("options", "neutron:mtu")))
	check(port{}, ovn.Delete(switches, ovn.UUID(r.Nbctl("--bare", "--columns=_uuid", "list", switches))))
	if p.api.Transact(t.Context(), ovn.Northbound, ovn.Update(ports, id, ovn.Set("name", "b"))) == nil {
		t.Error("an update of a row that is gone succeeded")
	}
}

func TestWhatTheSchemaLacks(t *testing.T) {
	type later struct {
		Value string `ovsdb:"of_a_later_release"`
	}
	r := newRig(t)
	table := func(name, table string, optional bool) *probe[later] {
		return &probe[later]{name: name, table: &ovn.Table[later]{Database: ovn.Northbound, Name: table, Optional: optional, Where: ovn.All()}}
	}
	column, optional := table("column", switches, false), table("optional", "Later", true)
	r.run("", column, table("table", "Later", false), optional)
	r.awaitProblem(0, "has no column of_a_later_release in Logical_Switch")
	r.awaitProblem(1, "has no table Later")
	r.awaitReady(2)
	if notes := column.take(); slices.Contains(notes, "Start") || optional.table.Exists() || !column.table.Exists() {
		t.Errorf("calls: %v; the optional table exists: %t", notes, optional.table.Exists())
	}
}

func TestTCPAndSSL(t *testing.T) {
	t.Parallel()
	testlab.Need(t, "openssl")
	key, cert := filepath.Join(t.TempDir(), "key.pem"), filepath.Join(t.TempDir(), "cert.pem")
	if out, err := exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key, "-out", cert).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r := &rig{t: t, OVN: cloudlab.StartOVN(t, cloudlab.OVNOptions{
		NoNorthd: true,
		NB:       cloudlab.DatabaseOptions{Args: []string{"--remote=ptcp:0:127.0.0.1"}},
		SB:       cloudlab.DatabaseOptions{Args: []string{"--remote=pssl:0:127.0.0.1", "--private-key=" + key, "--certificate=" + cert, "--ca-cert=" + cert}},
	})}
	north, south := "tcp:127.0.0.1:"+r.NB.Members[0].Port(), "ssl:127.0.0.1:"+r.SB.Members[0].Port()
	global := &probe[struct{}]{name: "global", table: &ovn.Table[struct{}]{Database: ovn.Southbound, Name: "SB_Global", Where: ovn.All()}}
	r.run(fmt.Sprintf("ovn_nb_connection = %s\novn_sb_connection = %s\novn_sb_private_key = %s\novn_sb_certificate = %s\novn_sb_ca_cert = %[4]s", north, south, key, cert),
		newProbe("switches"), global)
	r.awaitReady(0)
	r.awaitReady(1)
	if dbs := r.Databases(); dbs[0].Endpoint != north || dbs[1].Endpoint != south || dbs[1].Rows != 1 {
		t.Errorf("databases: %+v", dbs)
	}
}

func declaring[R any](db ovn.Database, where ...ovn.Condition) ovn.Extension {
	return &probe[R]{name: "p", table: &ovn.Table[R]{Database: db, Name: switches, Where: where}}
}

func TestBadDeclarationsAreRefused(t *testing.T) {
	for want, ext := range map[string]ovn.Extension{
		"as its Database":    declaring[switchRow](""),
		"is not a struct":    declaring[string](ovn.Northbound),
		"add a field for it": declaring[switchRow](ovn.Northbound, ovn.Equal("ports", "x")),
		"cannot be read into a chan int": declaring[struct {
			C chan int `ovsdb:"name"`
		}](ovn.Northbound),
		"write its tag": declaring[struct {
			Name string `ovsdb:"name,omitempty"`
		}](ovn.Northbound),
	} {
		if _, _, err := load(t, "", ext); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "extension p") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
