package inspect

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/agent/internal/hybrid"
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
		asked = append(asked, in.trunkDevice(name).Name)
	}
	links, err := read(ctx, asked...)
	running := sync.OnceValue(runningDevices)
	for name, members := range links {
		link, single := links.One(name)
		if link.Type == "patch" {
			in.takeTrunkLink(&members[0], links)
		} else if tap, isHybrid := hybrid.TapBehind(name); single && isHybrid {
			_, seesVeth := running()[name]
			up, exists := running()[tap]
			if seesVeth && !up {
				members[0].State = vswitch.LinkDown
			}
			if seesVeth && !exists {
				members[0].Error = "there is no device " + tap
			}
		}
	}
	return links, err
}

// takeTrunkLink describes a trunk's port by the guest's interface. A subport's MTU is the guest's own affair.
func (in *Inspector) takeTrunkLink(link *vswitch.Link, links vswitch.Links) {
	beyond := in.trunkDevice(link.Name)
	device, found := links.One(beyond.Name)
	if !found {
		return
	}
	link.State, link.Type = device.State, device.Type
	if row, _ := in.DB.Port(link.Name); row.ExternalIDs[pipeline.PortIDKey] == beyond.ExternalIDs[pipeline.PortIDKey] {
		link.MTU = device.MTU
	}
}

// trunkDevice returns the guest's interface, for a patch port that stands for a trunk's port. Otherwise it is zero.
func (in *Inspector) trunkDevice(name string) vswitch.Port {
	row, _ := in.DB.Port(name)
	if row.Type != "patch" || row.ExternalIDs[pipeline.PortIDKey] == "" {
		return vswitch.Port{}
	}
	peer, _ := in.DB.Port(row.Options["peer"])
	for _, beyond := range in.DB.Ports(peer.Bridge) {
		if beyond.Type != "patch" && beyond.ExternalIDs[pipeline.PortIDKey] != "" {
			return beyond
		}
	}
	return vswitch.Port{}
}

// runningDevices tells for each of the host's whether it is up.
func runningDevices() map[string]bool {
	running := map[string]bool{}
	all, _ := net.Interfaces() // Then nothing is known of any.
	for _, device := range all {
		running[device.Name] = device.Flags&net.FlagRunning != 0
	}
	return running
}
