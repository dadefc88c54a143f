package bridge_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"go.uber.org/goleak"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

const name = "br0"

// rig is a flow manager on a real bridge, with two owners: a outranks b.
type rig struct {
	t  *testing.T
	sw *testlab.Switch

	manager *flowmgr.Bridge
	owners  []*flowmgr.Owner
	a, b    *bridge.Bridge
	log     *logtest.Hook
	stop    func()

	mu        sync.Mutex
	conflicts []flowmgr.Conflict
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{t: t, sw: testlab.StartSwitch(t)}
	r.sw.AddBridge(name)
	r.restart(flowmgr.Options{})
	r.sync(r.owners...)
	return r
}

// restart replaces the manager with one that knows nothing, and whose owners have not synced.
func (r *rig) restart(opts flowmgr.Options) {
	r.startHeld(opts)
	r.commit(func(c *flowmgr.Change) { c.EnableWrites(nil) })
}

func (r *rig) startHeld(opts flowmgr.Options) {
	if r.stop != nil {
		r.stop()
	}
	logger, hook := logtest.NewNullLogger()
	r.owners = []*flowmgr.Owner{{Name: "a", ID: 1, Rank: 0}, {Name: "b", ID: 2, Rank: 1, OnConflict: func(c flowmgr.Conflict) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.conflicts = append(r.conflicts, c)
	}}}
	opts.Name, opts.Owners, opts.Log = name, r.owners, logrus.NewEntry(logger)
	opts.RequestTimeout = testlab.Patience
	if opts.ProbeInterval == 0 {
		opts.ProbeInterval = testlab.Patience
	}
	opts.Dial = func(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) {
		return openflow.Dial(ctx, r.sw.MgmtSocket(name), h)
	}
	manager := flowmgr.New(opts)
	r.manager, r.log = manager, hook
	r.a = sealed.New[bridge.Bridge](flowmgr.Handle{Bridge: manager, Owner: r.owners[0]})
	r.b = sealed.New[bridge.Bridge](flowmgr.Handle{Bridge: manager, Owner: r.owners[1]})

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { manager.Run(ctx) })
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
	r.must(manager.AwaitConnected(r.ctx()))
}

func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) commit(edit func(*flowmgr.Change)) {
	r.t.Helper()
	c := r.manager.NewChange()
	edit(c)
	r.must(c.Commit(r.ctx()))
}

func (r *rig) sync(owners ...*flowmgr.Owner) {
	r.t.Helper()
	r.commit(func(c *flowmgr.Change) {
		for _, o := range owners {
			c.Synced(o)
			if o.Rank == 0 {
				c.CoreSynced()
			}
		}
	})
}

// callback runs f as the extension manager would for a port.
func (r *rig) callback(port string, f func(ctx context.Context)) error {
	ctx, batch := flowmgr.Begin(r.ctx(), cookie.Scope{Kind: cookie.Port, ID: port})
	defer batch.End()
	f(ctx)
	return batch.Flush(r.manager)
}

// installed lists what ovs-ofctl sees, each flow behind its owner's name.
func (r *rig) installed() []string {
	var flows []string
	for line := range strings.Lines(r.sw.Ofctl("--no-stats", "--no-names", "dump-flows", name)) {
		f, err := flow.Parse(line)
		r.must(err)
		owner := "foreign"
		if id, ours := cookie.OwnerOf(f.Cookie); ours {
			owner = cookie.Records{1: "a", 2: "b"}.Name(id)
		}
		f.Cookie = 0
		flows = append(flows, owner+": "+f.String())
	}
	slices.Sort(flows)
	return flows
}

func (r *rig) normalise(want []string) []string {
	var flows []string
	for _, line := range want {
		owner, text, _ := strings.Cut(line, ": ")
		f, err := flow.Parse(text)
		r.must(err)
		flows = append(flows, owner+": "+f.String())
	}
	slices.Sort(flows)
	return flows
}

func (r *rig) expect(want ...string) {
	r.t.Helper()
	if diff := cmp.Diff(r.normalise(want), r.installed()); diff != "" {
		r.t.Fatalf("flows (-want +got):\n%s", diff)
	}
}

func (r *rig) await(want ...string) {
	r.t.Helper()
	want = r.normalise(want)
	testlab.Eventually(r.t, "the flows "+strings.Join(want, " | "), func() bool { return slices.Equal(want, r.installed()) })
}

func (r *rig) expectWritten(added, deleted uint64) {
	r.t.Helper()
	if c := r.manager.Counters(); c.Added != added || c.Deleted != deleted {
		r.t.Fatalf("added %d and deleted %d flows, want %d and %d", c.Added, c.Deleted, added, deleted)
	}
}

func (r *rig) logged(message string) bool {
	return slices.ContainsFunc(r.log.AllEntries(), func(e *logrus.Entry) bool { return strings.Contains(e.Message, message) })
}

func text(lines ...string) flow.Text { return flow.Text(strings.Join(lines, "\n")) }
