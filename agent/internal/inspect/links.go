package inspect

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/agent/internal/hybrid"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// linksTimeout is how long an answer waits for ovsdb-server, before it goes without the links.
const linksTimeout = 3 * time.Second

// links reads those of the named interfaces, or all. Where a bridge stands between br-int and a guest, the state is
// that of the guest's own device.
func (in *Inspector) links(ctx context.Context, read func(context.Context, ...string) (vswitch.Links, error), only ...string) (vswitch.Links, error) {
	ctx, cancel := context.WithTimeout(ctx, linksTimeout)
	defer cancel()
	asked := slices.Clone(only)
	for _, name := range only {
		asked = append(asked, in.trunkDevice(name))
	}
	links, err := read(ctx, asked...)
	stopped := sync.OnceValue(stoppedDevices)
	for name, members := range links {
		link, single := links.One(name)
		if link.Type == "patch" {
			if device, found := links.One(in.trunkDevice(name)); found {
				members[0].State, members[0].MTU = device.State, device.MTU
			}
		} else if tap, isHybrid := hybrid.TapBehind(name); single && isHybrid && stopped().Has(tap) {
			members[0].State = vswitch.LinkDown
		}
	}
	return links, err
}

// trunkDevice returns the guest's interface, for a patch port that stands for a trunk's port. Otherwise it is empty.
func (in *Inspector) trunkDevice(name string) string {
	row, _ := in.DB.Port(name)
	if row.Type != "patch" || row.ExternalIDs[pipeline.PortIDKey] == "" {
		return ""
	}
	peer, _ := in.DB.Port(row.Options["peer"])
	for _, beyond := range in.DB.Ports(peer.Bridge) {
		if beyond.Type != "patch" && beyond.ExternalIDs[pipeline.PortIDKey] != "" {
			return beyond.Name
		}
	}
	return ""
}

// stoppedDevices names those of the host that are down.
func stoppedDevices() set.Set[string] {
	names := set.Of[string]()
	all, _ := net.Interfaces() // Then none is known to be.
	for _, device := range all {
		if device.Flags&net.FlagRunning == 0 {
			names.Add(device.Name)
		}
	}
	return names
}
