package pipeline

import "github.com/l2agent/l2agent/bridge/flow"

// DVROwner names the owner of the flows of distributed routers.
const DVROwner = "dvr"

// DistributedRouter is the device owner of a distributed router's interface, which has the same MAC and
// IP addresses on every host.
const DistributedRouter = "network:router_interface_distributed"

// The tables that are in use only with distributed routers.
const (
	// RoutedFromTunnel and RoutedFromPhysical take, on the integration bridge, what other hosts have routed.
	RoutedFromTunnel   flow.Table = 1
	RoutedFromPhysical flow.Table = 2
	// DVRProcess keeps routers' MAC addresses on the host, on the tunnel and physical bridges.
	DVRProcess flow.Table = 1
	// ToProvider turns local VLANs into provider ones on a physical bridge, after DVRProcess.
	ToProvider flow.Table = 2
	// FromProvider sorts what a physical bridge gets from outside.
	FromProvider flow.Table = 3
)
