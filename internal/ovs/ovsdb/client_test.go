package ovsdb_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const switches = "Logical_Switch"

// follower is a client that records the changes of rows by name: "+a", "-a" or "~a".
type follower struct {
	*ovsdb.Client
	t    *testing.T
	stop func()

	mu     sync.Mutex
	events []string
}

func newFollower(t *testing.T, db *cloudlab.Database, opts ovsdb.Options) *follower {
	f := &follower{t: t}
	opts.Database, opts.RetryMax = db.Name, 200*time.Millisecond
	if opts.Endpoints == nil {
		opts.Endpoints = db.Endpoints()
	}
	opts.OnUpdate = func(u ovsdb.Update) {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, c := range u.Changes {
			sign := "~"
			if c.Old == nil {
				sign = "+"
			} else if c.New == nil {
				sign = "-"
			}
			f.events = append(f.events, sign+c.Row().Text("name"))
		}
	}
	f.Client = ovsdb.New(opts)
	return f
}

func (f *follower) launch() *follower {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	f.stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(f.stop)
	return f
}

func (f *follower) start() *follower {
	f.t.Helper()
	f.launch().await("a connection", f.Settled)
	return f
}

func (f *follower) await(what string, ok func() bool) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*testlab.Patience)
	defer cancel()
	if err := f.Await(ctx, ok); err != nil {
		f.t.Fatalf("waiting for %s: %v", what, err)
	}
}

func (f *follower) transact(ops ...ovsdb.Op) []ovsdb.Result {
	f.t.Helper()
	results, err := f.Transact(f.t.Context(), ops...)
	if err != nil {
		f.t.Fatal(err)
	}
	return results
}

// expect compares all events since the last call. The empty transaction brings those that are under way.
func (f *follower) expect(want string) {
	f.t.Helper()
	f.await("a settled connection", f.Settled)
	f.transact()
	f.mu.Lock()
	defer f.mu.Unlock()
	slices.Sort(f.events)
	if got := strings.Join(f.events, " "); got != want {
		f.t.Fatalf("events %q, want %q", got, want)
	}
	f.events = nil
}

func (f *follower) locked() bool { return f.State().Locked }
func (f *follower) lost() bool   { return !f.State().Connected }

func named(name string) ovsdb.Clause { return ovsdb.Equal("name", ovsdb.Text(name)) }

func TestConditionsOfSeveralUsersAreJoined(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	o.Nbctl("ls-add", "a", "--", "ls-add", "b", "--", "ls-add", "c", "--", "set", switches, "a", "other_config:k=v")
	f := newFollower(t, o.NB, ovsdb.Options{})
	first := f.Watch(switches, ovsdb.AnyOf(named("a")), "name", "of_a_later_release")
	second := f.Watch(switches, ovsdb.AnyOf(), "other_config")
	f.Watch("Of_A_Later_Release", ovsdb.Where{}, "name")
	f.start().expect("+a")
	if row := f.First(switches); row.Key("other_config", "k") != "v" || !row.Empty("of_a_later_release") {
		t.Errorf("row %v lacks a column of the second user", row)
	}
	if f.Has(switches, "of_a_later_release") || f.Has("Of_A_Later_Release", "_uuid") || !f.Has(switches, "ports") {
		t.Error("Has does not follow the schema")
	}

	second.SetWhere(ovsdb.AnyOf(named("a"), named("b"), ovsdb.Equal("of_a_later_release", ovsdb.Int(1)),
		ovsdb.Equal("name", ovsdb.Int(1)), ovsdb.Is("no uuid"), named("nul\x00")))
	f.expect("+b")
	first.SetWhere(ovsdb.AnyOf())
	f.expect("")
	second.SetWhere(ovsdb.Where{})
	f.expect("+c")
	second.SetWhere(ovsdb.AnyOf())
	f.expect("-a -b -c")
}

func TestMissedChangesArriveAndRowsStayMeanwhile(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	o.Nbctl("ls-add", "same", "--", "ls-add", "goes", "--", "ls-add", "changes")
	f := newFollower(t, o.NB, ovsdb.Options{Probe: time.Second})
	f.Watch(switches, ovsdb.Where{}, "name", "other_config")
	f.start().expect("+changes +goes +same")

	server := o.NB.Members[0]
	server.Freeze()
	f.await("the probe to fail", f.lost)
	if _, err := f.Transact(t.Context()); !errors.Is(err, ovsdb.ErrDisconnected) {
		t.Errorf("a transaction without a connection gave %v", err)
	}
	server.Kill()
	o.Run("ovsdb-tool", "transact", server.File, `["OVN_Northbound",
		{"op":"delete","table":"Logical_Switch","where":[["name","==","goes"]]},
		{"op":"insert","table":"Logical_Switch","row":{"name":"comes"}},
		{"op":"update","table":"Logical_Switch","where":[["name","==","changes"]],"row":{"other_config":["map",[["k","v"]]]}}]`)
	if n := len(f.Rows(switches)); n != 3 || !f.State().Loaded {
		t.Errorf("%d rows while disconnected, want 3", n)
	}
	server.Start()
	f.expect("+comes -goes ~changes")
}

func TestRandomEditsLeaveTheCopyEqualToTheDatabase(t *testing.T) {
	t.Parallel()
	const table = "Logical_Switch_Port"
	columns := []string{"name", "type", "up", "tag", "addresses", "options"}
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	f := newFollower(t, o.NB, ovsdb.Options{})
	f.Watch(table, ovsdb.Where{}, columns...)
	uuid := f.start().transact(ovsdb.Insert(table, "p", nil), ovsdb.Insert(switches, "", ovsdb.Columns{"ports": ovsdb.Named("p")}))[0].UUID

	random := rand.New(rand.NewPCG(1, 2))
	word := func() string { return []string{"", "a", "b", `"ü\`}[random.IntN(4)] }
	for range 300 {
		edit := []ovsdb.Columns{
			{"type": ovsdb.Text(word())}, {"up": ovsdb.Bool(random.IntN(2) == 0)}, {"up": {}}, {"tag": ovsdb.Int(1 + random.Int64N(3))}, {"tag": {}},
			{"addresses": ovsdb.Text(word(), word())}, {"addresses": {}}, {"options": ovsdb.Map(map[string]string{word(): word(), word(): word()})},
		}[random.IntN(8)]
		want := f.transact(ovsdb.Set(table, edit), ovsdb.Select(table, columns))[1].Rows[0]
		for _, column := range columns {
			if diff := cmp.Diff(want.Set(column), f.Row(table, uuid).Set(column)); diff != "" {
				t.Fatalf("%s after %v: %s", column, edit, diff)
			}
		}
	}
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	const global, large = "NB_Global", 1<<62 + 1
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	f := newFollower(t, o.NB, ovsdb.Options{})
	f.Watch(global, ovsdb.Where{}, "nb_cfg", "external_ids")
	f.start().transact(ovsdb.Exists(global), ovsdb.Mutate(global, ovsdb.Increment("nb_cfg", large)),
		ovsdb.Mutate(global, ovsdb.SetKeys("external_ids", map[string]string{"a": "1", "b": "1"})),
		ovsdb.Mutate(global, ovsdb.SetKeys("external_ids", map[string]string{"a": "2"})))
	if row := f.First(global); row.Int("nb_cfg") != large || fmt.Sprint(row.Map("external_ids")) != "map[a:2 b:1]" {
		t.Errorf("got %d and %v", row.Int("nb_cfg"), row.Map("external_ids"))
	}
	for code, op := range map[string]ovsdb.Op{
		"timed out": ovsdb.Exists(switches), "not owner": ovsdb.Assert("lock"), "syntax error": ovsdb.Delete("Nothing"),
		"constraint violation": ovsdb.Insert(global, "", nil),
	} {
		_, err := f.Transact(t.Context(), ovsdb.Mutate(global, ovsdb.Increment("nb_cfg", 1)), op)
		if refusal, ok := errors.AsType[*ovsdb.Error](err); !ok || refusal.Code != code {
			t.Errorf("got %v, want %s", err, code)
		}
	}
	if _, err := f.Transact(t.Context(), ovsdb.Delete(switches, named("\x00"))); err == nil {
		t.Error("a NUL was sent")
	}
	f.transact()
	if f.First(global).Int("nb_cfg") != large {
		t.Error("a failed transaction had an effect")
	}
}

func TestOneHolderOfTheLockFollowsTheLeader(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true, NB: cloudlab.DatabaseOptions{Clustered: true}})
	a := newFollower(t, o.NB, ovsdb.Options{Lock: "lock"}).start()
	a.await("the lock", a.locked)
	b := newFollower(t, o.NB, ovsdb.Options{Lock: "lock"}).start()
	oneHolder := func() {
		t.Helper()
		testlab.Eventually(t, "both on the leader, and one holder", func() bool {
			leader := o.NB.Leader().Endpoint
			return a.State().Endpoint == leader && b.State().Endpoint == leader && a.locked() != b.locked()
		})
	}
	oneHolder()
	o.NB.MoveLeader()
	oneHolder()
	o.NB.Leader().Kill()
	oneHolder()
	if b.locked() {
		a, b = b, a
	}
	a.stop()
	b.await("the lock", b.locked)
	b.transact(ovsdb.Assert("lock"))

	// A member without a quorum serves nobody, leader-only or not.
	c := newFollower(t, o.NB, ovsdb.Options{}).start()
	o.NB.Leader().Kill()
	c.await("the last member to be refused", func() bool { return c.lost() && strings.Contains(c.State().Err.Error(), "cut off") })
}

func TestAChassisClaimsAPort(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{})
	hv := o.AddChassis("hv1", cloudlab.ChassisOptions{})
	f := newFollower(t, o.SB, ovsdb.Options{})
	f.Watch("Chassis", ovsdb.AnyOf(named("hv1")), "name")
	ports := f.Watch("Port_Binding", ovsdb.AnyOf(), "logical_port")
	ports.SetWhere(ovsdb.AnyOf(ovsdb.Equal("chassis", ovsdb.Ref(f.start().First("Chassis").UUID))))
	o.Nbctl("ls-add", "net", "--", "lsp-add", "net", "here", "--", "lsp-add", "net", "elsewhere")
	hv.Plug("tap1", "here")
	f.await("the port", func() bool { return f.First("Port_Binding").Text("logical_port") == "here" })
	hv.Leave()
	f.await("chassis and port to go", func() bool { return f.First("Chassis") == nil && f.First("Port_Binding") == nil })
}
