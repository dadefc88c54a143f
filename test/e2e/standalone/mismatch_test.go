package standalone_test

import "testing"

func TestWhatTheHostCannotDoOfItsDescriptionIsAProblem(t *testing.T) {
	const resources = "qos_policies: [{id: slow, rules: [{type: bandwidth_limit, max_kbps: 1000}]}]\n"
	plain := twoLocal + a1.On("a") + a2.On("a") + resources
	h := newHost(t, "[agent]\ntunnel_types = vxlan\n", plain).wire(a1, a2)
	for network, want := range map[string]string{
		twoLocal + a1.On("a", "qos_policy_id: slow") + a2.On("a") + resources:                                  "such as a1 are not in force; add qos to",
		plain + "logs: [{id: l, target_id: a2}]\n":                                                             "such as a2 are not in force; add log to",
		plain + "local_ips: [{id: l, local_ip_address: 203.0.113.100, associations: [{fixed_port_id: a1}]}]\n": "add local_ip to",
		plain + "hosts: [{name: node1, tunnel_ip: 198.51.100.9}]\n":                                            "make them the same",
	} {
		h.Write("network.yaml", network)
		h.AwaitProblem(want)
		h.expectReach(a1, a2)
		h.Write("network.yaml", plain)
		h.AwaitReady()
	}
}
