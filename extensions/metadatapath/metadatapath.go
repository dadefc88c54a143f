// Package metadatapath is the extension that serves each guest's metadata requests on its own host.
//
// Flows give a guest's requests an address that only its port has, and lead them to a device of the host's. There the
// agent knows the guest by that address, and by nothing that the request claims.
package metadatapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/rpc/resource"
)

// These are Neutron's.
const (
	physicalNetwork = "meta"
	device          = "tap-meta"
	guestPort       = 80
	novaTimeout     = 30 * time.Second
)

var (
	hostMAC    = resource.MAC{0xfa, 0x16, 0xee, 0, 0, 1}
	serviceMAC = resource.MAC{0xfa, 0x16, 0xee, 0xff, 0xff, 0xff}
)

type extension struct {
	settings
	api   *extensions.API
	proxy *proxy
	// link is the integration bridge's port towards the device.
	link flow.OFPort
}

var (
	_ extensions.APIConsumer   = (*extension)(nil)
	_ extensions.Checker       = (*extension)(nil)
	_ extensions.ConfigChecker = (*extension)(nil)
	_ extensions.Configurable  = (*extension)(nil)
	_ extensions.Declarer      = (*extension)(nil)
	_ extensions.Runner        = (*extension)(nil)
)

// New makes the extension. It is an [extensions.Definition].
func New() extensions.Extension { return &extension{} }

func (*extension) Name() string { return "metadata_path" }

func (e *extension) Check() error {
	client, err := nova.New(e.nova, novaTimeout, novaTimeout)
	e.proxy = newProxy(client)
	return err
}

func (*extension) CheckConfig(host extensions.Host) error {
	if !slices.Contains(host.PhysicalNetworks, physicalNetwork) {
		return errors.New("metadata_path needs a bridge; add meta:br-meta to [ovs] bridge_mappings, and create it")
	}
	return nil
}

func (*extension) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Egress}, Resources: []resource.Kind{resource.Projects},
		// As in Neutron, a guest gets its metadata whatever its groups say.
		BypassesFilters: true, ServiceOnly: true,
	}
}

func (e *extension) ConsumeAPI(api *extensions.API) {
	e.api = api
	e.proxy.attach(api, e.nova.Secret != "")
}

func (e *extension) Initialize(ctx context.Context) error {
	br, err := e.api.RequestPhyBr(physicalNetwork)
	if err != nil {
		return err
	}
	scope := bridge.NamedScope("device")
	ports := extensions.PatchPair(e.api.RequestIntBr(), "patch-int-meta", br, "patch-meta-int")
	numbers, err := e.api.SetPorts(scope, append(ports, extensions.OwnPort{Bridge: br.Name(), Name: device, Type: extensions.Internal})...)
	if err != nil {
		return err
	}
	e.link = numbers[0]
	return br.SetFlows(ctx, scope, e.deviceFlows(numbers[1], numbers[2]))
}

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	who := nova.Identity{Instance: p.DeviceID, Project: p.Related.ProjectID}
	i := slices.IndexFunc(p.FixedIPs, func(ip resource.FixedIP) bool { return ip.Addr.Is4() })
	alias, problem := e.addressOf(p.OFPort)
	served := strings.HasPrefix(p.DeviceOwner, "compute:") && p.DeviceID != "" && i >= 0
	switch {
	case !served:
		problem = nil
	case !who.Valid():
		problem = fmt.Errorf("its device_id %.40q or its project cannot stand in a header; correct it", p.DeviceID)
	}
	e.api.SetPortProblem(p, problem)
	if !served || problem != nil {
		e.proxy.forget(p.ID)
		return e.api.RequestIntBr().SetFlows(ctx, p.Scope())
	}
	if err := e.proxy.know(alias, guest{portID: p.ID, Identity: who, address: p.FixedIPs[i].Addr}); err != nil {
		return err
	}
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), e.portFlows(p, p.FixedIPs[i].Addr, alias))
}

func (e *extension) DeletePort(_ context.Context, p extensions.Port) error {
	e.proxy.forget(p.ID)
	return nil
}

func (e *extension) listenAddress() netip.AddrPort {
	return netip.AddrPortFrom(e.hostAddress(), uint16(e.listenPort))
}
