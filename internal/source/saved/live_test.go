package saved

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// fakeServer says what a test has told it. The methods that a Source only passes on are missing.
type fakeServer struct {
	source.Server
	source.Verifier
	source.Labeller
	source.Directory

	mu          sync.Mutex
	notify      func(source.Change)
	notifyTrunk func(string)
	health      source.Health
	view        source.View
	// loading is a group whose members are not known yet.
	loading        string
	trunks         map[string]source.Trunk
	ownMAC         resource.MAC
	plugged        map[string]bool
	followedTrunks set.Set[string]
	trunkReports   []source.TrunkStatus
}

func newFakeServer() *fakeServer {
	return &fakeServer{
		notify: func(source.Change) {}, health: source.Health{Problem: "away", Disconnected: true}, view: source.ViewOf(nil, nil),
		trunks: map[string]source.Trunk{}, plugged: map[string]bool{}, followedTrunks: set.Of[string](),
	}
}

func locked[T any](f *fakeServer, read func() T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return read()
}

func (f *fakeServer) edit(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *fakeServer) Run(ctx context.Context, notify func(source.Change)) error {
	f.edit(func() { f.notify = notify })
	notify(source.Change{})
	<-ctx.Done()
	return nil
}

func (f *fakeServer) Subscribe(...resource.Kind) {}
func (f *fakeServer) Health() source.Health {
	return locked(f, func() source.Health { return f.health })
}
func (f *fakeServer) Follow(ids ...string) { f.setPlugged(ids, true) }
func (f *fakeServer) Keep(ids ...string)   { f.setPlugged(ids, false) }
func (f *fakeServer) Forget(ids ...string) { f.edit(func() { delete(f.plugged, ids[0]) }) }

func (f *fakeServer) setPlugged(ids []string, plugged bool) {
	for _, id := range ids {
		f.edit(func() { f.plugged[id] = plugged })
	}
}

func (f *fakeServer) Port(id string) source.Binding {
	return locked(f, func() source.Binding { return f.view.Ports[id] })
}

func (f *fakeServer) SecurityGroup(id string) (source.SecurityGroup, bool) {
	g := locked(f, func() source.SecurityGroup { return f.view.Groups[id] })
	return g, g.ID != ""
}

func (f *fakeServer) Members(id string) []resource.AddressPair {
	return locked(f, func() []resource.AddressPair { return f.view.Members[id] })
}

func (f *fakeServer) Loaded(id string) bool { return locked(f, func() bool { return f.loading != id }) }

func (f *fakeServer) AddressGroup(id string) []netip.Prefix {
	return locked(f, func() []netip.Prefix { return f.view.AddressGroups[id] })
}

func (f *fakeServer) Peers(resource.NetworkType) ([]netip.Addr, bool) {
	return locked(f, func() []netip.Addr { return f.view.Peers }), f.Health().Ready
}

func (f *fakeServer) Remotes(id string) source.Remotes {
	return locked(f, func() source.Remotes { return f.view.Remotes[id] })
}

func (f *fakeServer) DVRMACs() (resource.MAC, []resource.MAC) {
	own := locked(f, func() resource.MAC { return f.ownMAC })
	return own, []resource.MAC{{0xfa, 0x16, 0x3f, 0, 0, own[5] + 1}}
}

func (f *fakeServer) WatchTrunks(notify func(string)) { f.notifyTrunk = notify }
func (f *fakeServer) FollowTrunk(id string)           { f.edit(func() { f.followedTrunks.Add(id) }) }
func (f *fakeServer) ForgetTrunk(id string)           { f.edit(func() { delete(f.followedTrunks, id) }) }

func (f *fakeServer) Trunk(id string) (source.Trunk, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t, known := f.trunks[id]
	t.Subports = slices.Clone(t.Subports)
	return t, known && f.followedTrunks.Has(id)
}

func (f *fakeServer) ReportTrunk(_ source.Trunk, status source.TrunkStatus) {
	f.edit(func() { f.trunkReports = append(f.trunkReports, status) })
}

const writeTime = 10 * time.Millisecond

var errFull = errors.New("no space left on device")

// disk is the real files, but takes its time and fails on demand.
type disk struct {
	store
	full, readOnly, hung atomic.Bool
}

func (d *disk) write(h header, edits []edit, whole bool) error {
	for ok := false; !ok; ok = !d.hung.Load() {
		time.Sleep(writeTime)
	}
	if d.full.Load() || d.readOnly.Load() {
		return errFull
	}
	return d.store.write(h, edits, whole)
}

func (d *disk) remove() error {
	if d.readOnly.Load() {
		return os.ErrPermission
	}
	return d.store.remove()
}

// run is one run of the agent, under synctest's clock.
type run struct {
	*server
	t    *testing.T
	live *fakeServer
	disk *disk
	// heard is what the agent has been told.
	heard *source.Inbox
	stop  func()
}

func options(t testing.TB, dir string) Options {
	logger := logrus.New()
	logger.SetOutput(t.Output())
	return Options{
		Dir: dir, MaxAge: 24 * time.Hour, Host: "here", Machine: "this", Settings: "plain",
		TunnelTypes: []resource.NetworkType{resource.VXLAN}, Log: logrus.NewEntry(logger),
	}
}

func start(t *testing.T, opts Options, mark string) *run {
	r := &run{t: t, live: newFakeServer(), heard: source.NewInbox()}
	s := New(r.live, opts)
	r.server = s.server
	r.disk = &disk{store: s.journal.files}
	s.journal.files = r.disk
	r.WatchTrunks(func(string) {})
	s.Load(mark)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(ctx, r.heard.Notify); err != nil {
			t.Error(err)
		}
	})
	r.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stop)
	synctest.Wait()
	return r
}

// inBubble runs a test on a first run, whose server is ready.
func inBubble(t *testing.T, test func(*testing.T, *run)) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, options(t, filepath.Join(t.TempDir(), "state")), "")
		r.answer()
		test(t, r)
	})
}

func (r *run) answer() {
	r.change(source.Change{}, func(*source.View) { r.live.health = source.Health{Ready: true} })
	elapse(3 * writeTime)
}

// change returns when all has happened that can without time passing.
func (r *run) change(c source.Change, edit func(*source.View)) {
	r.live.edit(func() {
		edit(&r.live.view)
		r.live.notify(c)
	})
	synctest.Wait()
}

// afterPowerCut starts another run on a copy of the files as they are, with no server. change may alter its options.
func (r *run) afterPowerCut(change ...func(*Options)) *run {
	opts := options(r.t, filepath.Join(r.t.TempDir(), "state"))
	if err := os.CopyFS(opts.Dir, os.DirFS(r.opts.Dir)); err != nil && !errors.Is(err, os.ErrNotExist) {
		r.t.Fatal(err)
	}
	_ = os.Chmod(opts.Dir, 0o700) // There may be no folder.
	for _, apply := range change {
		apply(&opts)
	}
	return start(r.t, opts, r.Mark())
}

// recovered is afterPowerCut once the server's head start is over.
func (r *run) recovered(change ...func(*Options)) *run {
	next := r.afterPowerCut(change...)
	elapse(firstAnswerWait)
	return next
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func address(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}
func mac(n int) resource.MAC {
	return resource.MAC{0xfa, 0x16, 0x3e, byte(n >> 16), byte(n >> 8), byte(n)}
}

func member(n int) resource.AddressPair {
	return resource.AddressPair{MAC: mac(n), Prefix: netip.PrefixFrom(address(n), 32)}
}

func bound(id string, groups ...string) source.Binding {
	return source.Binding{State: source.Bound, Port: resource.Port{
		ID: id, NetworkID: "red", Segment: resource.Segment{Type: resource.VXLAN, ID: 100}, MAC: mac(int(id[0])), SecurityGroups: groups,
	}}
}

// allowing returns a group that lets its own members and an address group of its name reach these TCP ports.
func allowing(id string, ports ...int) source.SecurityGroup {
	g := source.SecurityGroup{ID: id, Stateful: true}
	for _, port := range ports {
		rule := source.SecurityGroupRule{ID: fmt.Sprint(port), Protocol: 6, PortMin: uint16(port), PortMax: uint16(port), RemoteGroupID: id}
		if port%2 == 1 {
			rule.RemoteGroupID, rule.RemoteAddressGroupID = "", id
		}
		g.Rules = append(g.Rules, rule)
	}
	return g
}

// plug binds a port of group web here, and plugs it in.
func (r *run) plug(id string) {
	r.live.edit(func() {
		r.live.view.Ports[id] = bound(id, "web")
		if r.live.view.Groups["web"].ID == "" {
			r.live.view.Groups["web"] = allowing("web", 22, 80)
		}
	})
	r.Follow(id)
	elapse(3 * writeTime)
}

func (r *run) setRules(ports ...int) {
	r.change(source.Change{SecurityGroups: []string{"web"}}, func(v *source.View) { v.Groups["web"] = allowing("web", ports...) })
}

// expectRules checks which rules the agent reads for a port. With none, it must have no answer.
func (r *run) expectRules(id string, want ...string) {
	r.t.Helper()
	var got []string
	for _, rule := range source.ViewOf(r, []string{id}).Groups["web"].Rules {
		got = append(got, rule.ID)
	}
	if !slices.Equal(got, want) || len(want) == 0 && r.Port(id).State != source.Pending {
		r.t.Fatalf("port %s has rules %q, want %q; %s", id, got, want, r.Health().Problem)
	}
}
