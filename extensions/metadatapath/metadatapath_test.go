package metadatapath

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/extensions"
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
