package metadatapath

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
)

// deviceless is the extension on the dummy datapath, which makes no device. test/e2e/extensions has one.
type deviceless struct{ *extension }

func (deviceless) Run(context.Context) error { return nil }

func start(t *testing.T, settings string) *agenttest.Host {
	t.Parallel()
	return agenttest.Start(t, agenttest.Options{
		PhysicalNetworks: []string{"meta"},
		Config:           "[securitygroup]\nfirewall_driver = openvswitch\n[METADATA]\nlisten_address = 192.0.2.254\nmetadata_proxy_shared_secret = s\n" + settings,
	}, func() extensions.Extension { return deviceless{&extension{}} })
}

const instance = "device_owner: 'compute:nova', device_id: vm, project_id: p"

func TestOnlyInstancesAreServed(t *testing.T) {
	h := start(t, "")
	service := netip.MustParseAddr("192.0.2.254")
	vm, router := h.Plug(agenttest.Port{ID: "vm", Fields: instance}), h.Plug(agenttest.Port{ID: "router", Fields: "device_owner: 'network:router_interface', device_id: r"})
	if fate := h.Send(vm, agenttest.ARP(vm, service)); fate.At(vm) == nil || fate.At(router) != nil {
		t.Error("an instance's ARP request is not answered, or is flooded")
	}
	if fate := h.Send(router, agenttest.ARP(router, service)); fate.At(router) != nil || fate.At(vm) == nil {
		t.Error("a router's ARP request is answered, or is not flooded")
	}
	h.CheckConformance()
}

func TestAPrefixThatIsTooSmallIsNamed(t *testing.T) {
	h := start(t, "provider_cidr = 240.0.0.0/29")
	for _, id := range []string{"a", "b", "c", "d", "e", "f"} {
		h.Plug(agenttest.Port{ID: id, Fields: instance})
	}
	if problems := strings.Join(h.Problems(), ""); !strings.Contains(problems, "provider_cidr has no address") {
		t.Errorf("the problems are %q", problems)
	}
}

// peer is a connection from an alias.
type peer struct {
	net.Conn
	from netip.Addr
}

func (p peer) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(netip.AddrPortFrom(p.from, 4000)) }

func TestAnAliasRestsBetweenGuests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, conn := newProxy(nil), peer{from: netip.MustParseAddr("240.0.0.5")}
		old, next := guest{portID: "old"}, guest{portID: "next"}
		testlab.Check(t, p.know(conn.from, old))
		p.admit(t.Context(), conn)
		p.noteState(conn, http.StateClosed)
		p.forget(old.portID)
		if p.know(conn.from, next) == nil {
			t.Error("the next guest has the alias at once")
		}
		time.Sleep(2 * resendLimit)
		testlab.Check(t, p.know(conn.from, next))
	})
}
