package topology

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/testlab/fakeswitch"
)

var (
	coreOwner      = &flowmgr.Owner{Name: "core", ID: 1}
	extensionOwner = &flowmgr.Owner{Name: "extension", ID: 2, Rank: 1, Extension: true}
)

// restartedHost is br-int and br-tun on a fake switch with many ports, with the base flows of an earlier run.
type restartedHost struct {
	*Topology
	t        *testing.T
	switches map[string]*fakeswitch.Bridge
}

func newRestartedHost(t *testing.T) *restartedHost {
	h := &restartedHost{
		Topology: &Topology{Int: &Bridge{name: "br-int"}, Tun: &Bridge{name: "br-tun"}, ofports: newOFPorts()},
		t:        t,
		switches: map[string]*fakeswitch.Bridge{"br-int": fakeswitch.New(), "br-tun": fakeswitch.New()},
	}
	h.opts.Dial = func(ctx context.Context, bridge string, handlers openflow.Handlers) (*openflow.Conn, error) {
		return h.switches[bridge].Dial(ctx, handlers)
	}
	for i := range 1000 {
		h.ofports.planned[fmt.Sprint("port", i)] = location{}
	}
	host := cookie.For(coreOwner.ID, cookie.Scope{})
	h.install(h.Int, host, forwarding.IntegrationBase(1, []flow.OFPort{2})...)
	h.install(h.Tun, host, flow.Flow{Table: pipeline.Entry})
	return h
}

func (h *restartedHost) install(br *Bridge, c flow.Cookie, flows ...flow.Flow) {
	for _, f := range flows {
		f.Cookie = c
		h.switches[br.name].Add(f)
	}
}

func (h *restartedHost) connect() {
	log, _ := logtest.NewNullLogger()
	for _, br := range []*Bridge{h.Int, h.Tun} {
		br.Bridge = flowmgr.New(flowmgr.Options{
			Name: br.name, Dial: h.switches[br.name].Dial, Lanes: h.lanes(br), Owners: []*flowmgr.Owner{coreOwner, extensionOwner},
			RequestTimeout: time.Minute, Log: logrus.NewEntry(log),
		})
		go br.Run(h.t.Context())
	}
	synctest.Wait()
}

// spreads makes a large first write, and reports whether the switch took it in several steps.
func (h *restartedHost) spreads(br *Bridge) bool {
	h.t.Helper()
	flows := make([]flow.Flow, 2000)
	for i := range flows {
		flows[i] = flow.Flow{Table: pipeline.Transient, Priority: uint16(i)}
	}
	c := br.NewChange()
	if err := c.Set(coreOwner, pipeline.PortScope("new"), flows); err != nil {
		h.t.Fatal(err)
	}
	c.CoreSynced()
	c.EnableWrites(nil)
	if err := c.Commit(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	return len(h.switches[br.name].TakeLog()) > 1
}

func TestWritesAreSpreadOnlyWhileNoPortIsAdmitted(t *testing.T) {
	guest := pipeline.PortScope("guest")
	admit := pipeline.Admit(5, pipeline.Transient)
	for name, tc := range map[string]struct {
		cookie flow.Cookie
		flow   flow.Flow
		spread bool
	}{
		"only links are admitted":      {cookie.For(coreOwner.ID, cookie.Scope{}), pipeline.AdmitLink(3), true},
		"a port is blocked":            {cookie.For(coreOwner.ID, guest), flow.Flow{Priority: admit.Priority, Match: admit.Match}, true},
		"a guest works":                {cookie.For(coreOwner.ID, guest), admit, false},
		"a port has the host's cookie": {cookie.For(coreOwner.ID, cookie.Scope{}), admit, false},
		"an operator's port works":     {cookie.For(coreOwner.ID, cookie.Scope{Kind: cookie.Named, ID: "eth1"}), pipeline.AdmitLink(5), false},
		"an extension has a flow":      {cookie.For(extensionOwner.ID, cookie.Scope{}), flow.Flow{Priority: 100}, false},
		"a flow is foreign":            {7, flow.Flow{Priority: 3, Actions: flow.Actions{flow.Normal()}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newRestartedHost(t)
				h.install(h.Int, tc.cookie, tc.flow)
				h.connect()
				for _, br := range []*Bridge{h.Tun, h.Int} {
					if got := h.spreads(br); got != tc.spread {
						t.Errorf("%s: spread is %t, want %t", br.name, got, tc.spread)
					}
				}
			})
		})
	}
}

func TestTunnelBridgeIsNotClosedWhileIntegrationFlowsAreUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newRestartedHost(t)
		h.connect()
		h.switches["br-int"].Stop()
		// So it is when the connection ends before the switch has acknowledged a bundle.
		h.install(h.Int, cookie.For(coreOwner.ID, pipeline.PortScope("guest")), pipeline.Admit(5, pipeline.Transient))
		synctest.Wait()
		if h.spreads(h.Tun) {
			t.Error("br-tun was closed under a working guest")
		}
	})
}

func TestOtherBridgesHaveNoLanes(t *testing.T) {
	h := newRestartedHost(t)
	for _, role := range []pipeline.Role{pipeline.Physical, pipeline.Extension} {
		if h.lanes(&Bridge{Role: role}) != nil {
			t.Errorf("a bridge of role %v has lanes", role)
		}
	}
}
