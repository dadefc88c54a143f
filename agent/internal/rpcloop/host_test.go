package rpcloop

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab/fakeswitch"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

const baseConfig = `
[DEFAULT]
host = here
[standalone]
path = unused.yaml
[ovs]
datapath_type = netdev
local_ip = 192.0.2.1
[securitygroup]
firewall_driver = openvswitch
[agent]
tunnel_types = vxlan
l2_population = true
`

// host runs a Loop on a switch and a Source that are in memory, under synctest's clock. Each of its methods that
// changes something returns once the loop has come to rest.
type host struct {
	t            *testing.T
	cfg          *config.Config
	extensions   []extensions.Definition
	log          *logrus.Entry
	db           *vswitch.Switch
	brInt, brTun *fakeswitch.Bridge
	source       *fakeSource
	inspector    *inspect.Inspector
	starts       int
	stop         func()
}

// onHost runs a test on a host whose agent has not started yet. settings are added to the [agent] section.
func onHost(t *testing.T, settings string, test func(*testing.T, *host)) {
	file := filepath.Join(t.TempDir(), "agent.conf")
	if err := os.WriteFile(file, []byte(baseConfig+settings), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load([]string{"--config-file", file}, []string{"OVS_RUNDIR=" + t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	endpoint := fakeswitch.EmptyDatabase(t)
	cfg.Agent.DistributedRouting = true // A standalone host's settings may not say so.
	synctest.Test(t, func(t *testing.T) {
		logger := logrus.New()
		logger.SetOutput(t.Output())
		h := &host{t: t, cfg: cfg, log: logrus.NewEntry(logger), brInt: fakeswitch.New(), brTun: fakeswitch.New(), stop: func() {}}
		h.db = vswitch.New(vswitch.Options{Endpoint: endpoint, DryRun: true}, h.log)
		go func() {
			if err := h.db.Run(t.Context()); err != nil {
				t.Error(err)
			}
		}()
		synctest.Wait()
		if err := h.db.Err(); err != nil {
			t.Fatal(err)
		}
		h.source = &fakeSource{bindings: map[string]source.Binding{}, remotes: map[string]source.Remotes{}}
		defer func() { h.stop() }()
		test(t, h)
	})
}

func (h *host) start() {
	h.t.Helper()
	members, err := extmgr.Load(h.cfg, h.extensions)
	if err != nil {
		h.t.Fatal(err)
	}
	// A new agent hears of every row.
	tx := h.db.Begin()
	h.starts++
	for _, row := range slices.Concat(h.db.Ports("br-int"), h.db.Ports("br-tun")) {
		tx.SetExternalIDs(row, map[string]string{"start": fmt.Sprint(h.starts)})
	}
	h.commit(tx)
	bridges := map[string]*fakeswitch.Bridge{"br-int": h.brInt, "br-tun": h.brTun}
	loop, err := New(Options{
		Config: h.cfg, DB: h.db, Source: h.source, Extensions: members, OnSynced: func() {}, Log: h.log, Events: events.NewJournal(h.t.TempDir(), h.log),
		Dial: func(ctx context.Context, bridge string, handlers openflow.Handlers) (*openflow.Conn, error) {
			return bridges[bridge].Dial(ctx, handlers)
		},
	})
	if err != nil {
		h.t.Fatal(err)
	}
	h.inspector = loop.Inspector()
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := loop.Run(ctx)
		if ctx.Err() == nil {
			h.t.Errorf("the loop ended: %v", err)
		}
	})
	h.stop = func() {
		cancel()
		running.Wait()
	}
	synctest.Wait()
}

func (h *host) commit(tx *vswitch.Tx) {
	h.t.Helper()
	if _, err := tx.Commit(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	synctest.Wait()
}

// plug adds the interface "tap-ID" for a port.
func (h *host) plug(id string) {
	h.t.Helper()
	tx := h.db.Begin()
	tx.EnsurePort(vswitch.PortSpec{Bridge: "br-int", Name: "tap-" + id})
	row, _ := tx.Port("tap-" + id)
	tx.SetExternalIDs(row, map[string]string{pipeline.PortIDKey: id})
	h.commit(tx)
}

func (h *host) unplug(id string) {
	h.t.Helper()
	tx := h.db.Begin()
	tx.DeletePort("tap-" + id)
	h.commit(tx)
}

func (h *host) row(id string) vswitch.Port {
	row, _ := h.db.Port("tap-" + id)
	return row
}

// admits recognises the flow that lets a port's packets in.
func admits(ofport int) func(flow.Flow) bool {
	return func(f flow.Flow) bool {
		in, ok := f.Match.InPort()
		return ok && in == flow.OFPort(ofport) && f.Table == pipeline.Entry && f.Priority == pipeline.PriorityPortEntry
	}
}

func (h *host) isOpen(ofport int) bool { return slices.ContainsFunc(h.brInt.Flows(), admits(ofport)) }

// expect checks a port's status, and that it is open and tagged exactly if it is active.
func (h *host) expect(id, status, reason string) {
	h.t.Helper()
	if p := h.inspector.State.Port(id); p.State != status || p.Reason != reason {
		h.t.Fatalf("port %s is %s (%s), want %s (%s)", id, p.State, p.Reason, status, reason)
	}
	row := h.row(id)
	open, tagged := h.isOpen(row.OFPort), row.Tag != 0 && row.Tag != deadVLAN.Tag
	if active := status == control.PortActive; open != active || tagged != active {
		h.t.Fatalf("port %s is %s, with tag %d; open: %t", id, status, row.Tag, open)
	}
}

// expectReports checks what the Source has heard since the last call.
func (h *host) expectReports(want ...string) {
	h.t.Helper()
	h.source.mu.Lock()
	defer h.source.mu.Unlock()
	if !slices.Equal(h.source.reports, want) {
		h.t.Fatalf("reported %q, want %q", h.source.reports, want)
	}
	h.source.reports = nil
}

// guest returns a filtered port with the given host number, on a VXLAN network.
func guest(id, network string, vni uint32, number byte) resource.Port {
	return resource.Port{
		ID: id, NetworkID: network, Segment: resource.Segment{Type: resource.VXLAN, ID: vni}, AdminStateUp: true, PortSecurity: true,
		MAC: resource.MAC{0xfa, 0x16, 0x3e, 0, 0, number}, FixedIPs: []resource.FixedIP{{Addr: netip.AddrFrom4([4]byte{198, 51, 100, number})}},
	}
}

// fakeSource says what a test has told it, and has no answer for any other port.
type fakeSource struct {
	// onUp, if set, is called as a port is reported up.
	onUp func(id string)

	mu       sync.Mutex
	notify   func(source.Change)
	bindings map[string]source.Binding
	remotes  map[string]source.Remotes
	// savedAt, if set, has it stand for saved state.
	savedAt time.Time
	reports []string
}

func (s *fakeSource) edit(c source.Change, edit func()) {
	s.mu.Lock()
	edit()
	notify := s.notify
	s.mu.Unlock()
	if notify != nil {
		notify(c)
	}
	synctest.Wait()
}

func (s *fakeSource) answer(id string, b source.Binding) {
	s.edit(source.Change{Ports: []string{id}}, func() { s.bindings[id] = b })
}

func (s *fakeSource) bind(p resource.Port) {
	s.answer(p.ID, source.Binding{State: source.Bound, Port: p})
}

func (s *fakeSource) setRemotes(network string, r source.Remotes) {
	s.edit(source.Change{Remotes: []string{network}}, func() { s.remotes[network] = r })
}

func (s *fakeSource) Run(ctx context.Context, notify func(source.Change)) error {
	s.mu.Lock()
	s.notify = notify
	s.mu.Unlock()
	<-ctx.Done()
	return nil
}

func (s *fakeSource) Port(id string) source.Binding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bindings[id]
}

func (s *fakeSource) Remotes(network string) source.Remotes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.remotes[network]
}

func (s *fakeSource) Report(p source.PortStatus) {
	word := "down"
	switch {
	case p.Rewired:
		word = "wired"
	case p.Up:
		word = "up"
	}
	if p.Up && s.onUp != nil {
		s.onUp(p.ID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports = append(s.reports, fmt.Sprint(p.ID, " ", word))
}

func (*fakeSource) DVRMACs() (resource.MAC, []resource.MAC) {
	return resource.MAC{0xfa, 0x16, 0x3f, 0, 0, 1}, nil
}

func (s *fakeSource) Health() source.Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return source.Health{Ready: s.savedAt.IsZero(), SavedAt: s.savedAt}
}

func (*fakeSource) Subscribe(...resource.Kind) {}
func (*fakeSource) Bus() rpc.Bus               { return nil }
func (*fakeSource) Follow(...string)           {}
func (*fakeSource) Forget(...string)           {}
func (*fakeSource) SecurityGroup(string) (source.SecurityGroup, bool) {
	return source.SecurityGroup{}, false
}
func (*fakeSource) Members(string) []resource.AddressPair           { return nil }
func (*fakeSource) AddressGroup(string) []netip.Prefix              { return nil }
func (*fakeSource) Peers(resource.NetworkType) ([]netip.Addr, bool) { return nil, true }
func (*fakeSource) SetHost(source.HostStatus)                       {}
