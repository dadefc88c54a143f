package config

import "slices"

// OVNMonitor follows OVN's databases for a whole cloud.
var OVNMonitor = &Program{
	Name:    "ovnmonitor",
	summary: "Reports the status of an OVN cloud's ports, and knows which of its agents are alive.",
	logger:  "neutron.plugins.ml2.drivers.ovn.mech_driver.mech_driver",
	table:   ovnMonitorTable,
	check:   (*checker).ovnMonitor,
}

func ovnMonitorTable(c *Config, m machine) []*option {
	return slices.Concat(
		group(defaultGroup, generalOptions(c, m), allNeeding(withBroker, busOptions(&c.RPC)), logOptions(&c.Log),
			agentDownTimeOption(&c.OVN, "How old the last heartbeat of an agent that has fallen behind may be before it counts as dead."),
			allNeeding(withAuthURL, notifierOptions(&c.Nova))),
		group("ovn", ovnOptions(&c.OVN)),
		group("nova", allNeeding(withNotify, allNeeding(withAuthURL, novaOptions(&c.Nova)))),
		group(rabbitGroup, allNeeding(withBroker, rabbitOptions(&c.Rabbit, m))),
	)
}

// HasBroker reports whether transport_url is set to more than its default.
func (r RPC) HasBroker() bool { return r.TransportURL != "rabbit://" && r.TransportURL != "" }

func (k *checker) ovnMonitor(machine) {
	k.ovnDatabase(k.OVN.Northbound)
	k.ovnDatabase(k.OVN.Southbound)
	if k.RPC.HasBroker() {
		k.bus()
	}
	k.nova()
}
