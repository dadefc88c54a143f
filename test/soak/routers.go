package main

import "github.com/l2agent/l2agent/internal/testlab/cloudlab"

// addRouter gives a network a router's port that is live on one host and stands by on the other. The run sends
// its frames, in the place of the L3 agent's namespace.
func (c *cloud) addRouter(n cloudlab.Network, live, standby *host) *port {
	router := c.newPort(n)
	router.owner = routerOwner
	c.register(router, live, cloudlab.Port{Host: live.Name, DeviceOwner: routerOwner, PortSecurity: new(false)})
	router.plug()

	twin := *router
	twin.socket = standby.takeSocket()
	c.traffic.attach(&twin)
	twin.plug()
	return router
}
