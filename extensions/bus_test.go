package extensions_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	banPlugin = rpc.Target{Topic: "ban_plugin"}
	banAgents = rpc.Target{Topic: "ban_agent", Fanout: true}
)

type bans struct {
	Ports []uint16 `json:"ports"`
}

// banner drops the UDP ports that its server plugin names.
type banner struct {
	puppet
	synced bool
}

func newBanner() extensions.Extension { return &banner{puppet: *newPuppet("banner", false)} }

func (b *banner) Synced() bool { return b.synced }

func (b *banner) Run(ctx context.Context) error {
	bus, err := b.api.Bus()
	if err != nil {
		return err
	}
	return bus.Listen(ctx, rpc.Listener{
		Target: banAgents, Methods: map[string]rpc.Handler{"set_bans": rpc.CastMethod(b.apply)},
		Sync: func(ctx context.Context) error {
			all, err := rpc.Call[bans](ctx, bus, banPlugin, "get_bans", struct{}{})
			if err != nil {
				return err
			}
			return errors.Join(b.apply(ctx, all), bus.SetReported("bans", json.RawMessage(strconv.Itoa(len(all.Ports)))))
		},
	})
}

func (b *banner) apply(ctx context.Context, all bans) error {
	return b.api.Do(ctx, func(ctx context.Context) error {
		var flows flow.List
		for _, port := range all.Ports {
			flows = append(flows, flow.Flow{Table: b.api.Hook(extensions.Egress).Table, Priority: 1, Match: flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(port)}})
		}
		b.synced = true
		return b.api.RequestIntBr().SetFlows(ctx, bridge.NamedScope("bans"), flows)
	})
}

func TestACastThatIsLostInAnOutageIsMadeUpFor(t *testing.T) {
	t.Parallel()
	bus := agenttest.NewBus(t)
	var wanted atomic.Pointer[bans]
	wanted.Store(&bans{Ports: []uint16{53}})
	bus.Serve(banPlugin, map[string]rpc.Handler{
		"get_bans": rpc.Method(func(context.Context, struct{}) (*bans, error) { return wanted.Load(), nil }),
	})
	h := agenttest.Start(t, agenttest.Options{Bus: bus}, newBanner)
	h.AwaitListening(banAgents.Topic)
	a, b := h.Plug(agenttest.Port{ID: "a"}), h.Plug(agenttest.Port{ID: "b"})
	ban := func(ports ...uint16) {
		wanted.Store(&bans{Ports: ports})
		expectError(t, rpc.Cast(t.Context(), bus.Server(), banAgents, "set_bans", wanted.Load()), nil)
		h.Settle()
	}
	expect := func(dropped, delivered uint16) {
		t.Helper()
		h.Send(a, agenttest.UDP(a, b, dropped)).ExpectDropped()
		h.Send(a, agenttest.UDP(a, b, delivered)).ExpectDelivered(b)
	}
	expect(53, 69)
	ban(69)
	expect(69, 53)

	bus.Disconnect()
	ban(53, 123)
	expect(69, 53)
	bus.Reconnect()
	h.Settle()
	expect(53, 69)
	if got := string(h.Reported("bans")); got != "2" {
		t.Errorf("the agent reports %q bans", got)
	}
	h.CheckConformance()
}

// profiler keeps each port's rack, from its binding profile.
type profiler struct {
	puppet
	racks sync.Map
}

func (p *profiler) HandlePort(_ context.Context, port extensions.Port) error {
	var profile struct{ Rack int }
	err := port.Related.Profile.Decode(&profile)
	p.racks.Store(port.ID, profile.Rack)
	return err
}

func TestAChangedProfileIsHandledAgain(t *testing.T) {
	t.Parallel()
	p := &profiler{puppet: puppet{name: "profiler", needs: extensions.Needs{Resources: []resource.Kind{resource.Profiles}}}}
	h := agenttest.Start(t, agenttest.Options{}, func() extensions.Extension { return p })
	for _, rack := range []int{7, 8} {
		h.Plug(agenttest.Port{ID: "a", Fields: "binding_profile: {rack: " + strconv.Itoa(rack) + ", cards: [a, b]}"})
		if got, _ := p.racks.Load("a"); got != rack {
			t.Errorf("it was told of rack %v, not %d", got, rack)
		}
	}
}

// diarist writes to its folder as it stops.
type diarist struct{ puppet }

func (d *diarist) Stop(context.Context) error {
	dir, err := d.api.StateDir()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "diary"), []byte("stopped"), 0o600)
}

func TestAnExtensionHasAFolderAndALastCallback(t *testing.T) {
	t.Parallel()
	h := agenttest.Start(t, agenttest.Options{}, func() extensions.Extension { return &diarist{puppet{name: "diarist"}} })
	h.Restart()
	dir := filepath.Join(h.Dir(), "extension-state", "diarist")
	if text, err := os.ReadFile(filepath.Join(dir, "diary")); string(text) != "stopped" {
		t.Fatalf("its file has %q: %v", text, err)
	}
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("others can read its folder: %v, %v", info, err)
	}
}

// sleeper's HandlePort returns only when its context ends.
type sleeper struct{ puppet }

func (*sleeper) CallbackTimeout() time.Duration { return 1100 * time.Millisecond }

func (*sleeper) HandlePort(ctx context.Context, _ extensions.Port) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAnExtensionHasItsOwnDeadline(t *testing.T) {
	t.Parallel()
	h := agenttest.Start(t, agenttest.Options{Config: "extension_timeout = 1"}, func() extensions.Extension { return &sleeper{puppet{name: "sleeper"}} })
	h.Plug(agenttest.Port{ID: "a"})
	if problems := h.Problems(); !slices.ContainsFunc(problems, func(p string) bool { return strings.Contains(p, "1.1s") }) {
		t.Errorf("no problem names its deadline: %q", problems)
	}
}
