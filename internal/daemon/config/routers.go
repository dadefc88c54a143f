package config

// routers checks what distributed routing needs. Like Neutron's agent, it turns the ARP responder on.
func (k *checker) routers() {
	const option = "enable_distributed_routing"
	switch a := &k.Agent; {
	case !a.DistributedRouting:
	case k.Standalone.Path != "":
		k.fail("agent", option, "distributed routers need neutron-server; turn this off, or remove [standalone] path")
	case len(a.TunnelTypes) == 0:
	case a.L2Population:
		a.ARPResponder = true
	case k.accepted("agent", "l2_population"):
		k.fail("agent", option, "with tunnels, distributed routers need l2population; set [agent] l2_population = true")
	}
}
