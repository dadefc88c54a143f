package standalone_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

const withStaticFlows = "[agent]\ntunnel_types = vxlan\nextensions = static_flows\n"

func dropEntry(port int) string {
	return fmt.Sprintf("- bridge: br-int\n  each_port: true\n  flow: priority=200,in_port={ofport},dl_src={mac},tcp,tp_dst=%d,actions=drop\n", port)
}

func TestStaticFlowsFollowTheFile(t *testing.T) {
	h := newHost(t, withStaticFlows, twoLocal+fourPorts)
	sample, err := os.ReadFile("../../../etc/static-flows.yaml")
	h.check(err == nil, "%v", err)
	h.Write("static-flows.yaml", string(sample))
	h.wire(a1, a2)
	h.check(h.awaitExtension("static_flows", control.Ready).Flows > 0, "the sample gives no flow")

	h.Write("static-flows.yaml", dropEntry(26)+"- {bridge: br-tun, each_port: yes, flow: 'table=250,dl_vlan={vlan},actions=drop'}\n")
	h.awaitFlows(2, "br-int", "tp_dst=26")
	h.awaitFlows(1, "br-tun", "table=250", fmt.Sprint("dl_vlan=", h.tag(a1.Name)))
	h.check(h.drops(a1, a2, 26) && !h.drops(a1, a2, 25), "the edit is not in force")
	h.Unplug(a1.Name)
	h.awaitFlows(1, "br-int", "tp_dst=26")
	h.awaitFlows(1, "br-tun", "table=250")
	h.Write("static-flows.yaml", "[]")
	h.awaitFlows(0, "br-int", "tp_dst=26")
	h.awaitFlows(0, "br-tun", "table=250")
}

func TestBadStaticFlowIsReportedAndTakesNothingAway(t *testing.T) {
	h := newHost(t, withStaticFlows, twoLocal+fourPorts)
	h.Write("static-flows.yaml", dropEntry(25))
	h.wire(a1, a2)
	for i, c := range []struct{ entry, want string }{
		{"- bridge: br-int\n  flow: tcp,tp_dts=25,actions=drop\n", "tp_dts"},
		{"- bridge: br-int\n  flow: tp_dst=25,actions=drop\n", "tcp"},
		{"- bridge: br-int\n  flow: cookie=0x5,actions=drop\n", "cookie"},
		{"- bridge: br-int\n  flow: in_port={ofport},actions=drop\n", "each_port"},
		{"- bridge: br-ex\n  flow: actions=drop\n", "br-ex"},
		{"- bridge: br-int\n  flows: actions=drop\n", "unknown field"},
		{"- bridge: br-int\n  flow: priority=77,actions=meter:404\n", "refused"},
		{"- {bridge: br-int, each_port: true,\n   flow: 'priority=77,in_port={ofport},actions=meter:404'}\n", "refused"},
		{"- {bridge: br-int, each_port: true,\n   flow: 'priority=200,in_port={ofport},dl_src={mac},tcp,tp_dst=108,actions=normal'}\n", "line 3"},
	} {
		h.Write("static-flows.yaml", dropEntry(100+i)+c.entry)
		h.awaitFlows(2, "br-int", fmt.Sprint("tp_dst=", 100+i), "drop")
		h.awaitExtension("static_flows", control.Degraded, "static-flows.yaml:5: ", c.want)
		h.check(h.drops(a1, a2, 25), "after %q the earlier entry is gone", c.entry)
	}
	for content, want := range map[string]string{"": "empty", "- bridge: [\n": "line", "version: 2\nflows: []\n": "version"} {
		h.Write("static-flows.yaml", content)
		h.awaitExtension("static_flows", control.Degraded, want, "stay as they are")
		h.check(h.drops(a1, a2, 25), "after %q the earlier entry is gone", content)
	}

	// That holds through a restart as well.
	h.Write("static-flows.yaml", dropEntry(26)+"- bridge: br-int\n")
	h.Agent.Kill()
	h.Agent.Start()
	h.awaitFlows(2, "br-int", "tp_dst=26")
	h.AwaitActive(a1.Name)
	h.check(h.drops(a1, a2, 25), "a restart with a faulty file removed a flow")
	h.Write("static-flows.yaml", dropEntry(26))
	h.AwaitReady()
	h.check(!h.drops(a1, a2, 25) && h.drops(a1, a2, 26), "the mended file is not in force")
}

func TestStaticFlowConflictNamesItsLine(t *testing.T) {
	h := newHost(t, "[agent]\nextensions = static_flows\noptional_extensions = static_flows\n", twoLocal+fourPorts)
	h.Write("static-flows.yaml", dropEntry(25)+
		"- {bridge: br-int, each_port: true, flow: 'priority=9,in_port={ofport},actions=drop'}\n"+
		"- {bridge: br-int, bypasses_filters: true, flow: 'priority=0,actions=normal'}\n"+
		"- {bridge: br-tun, flow: 'actions=drop'}\n"+
		"- {bridge: br-int, each_port: true, flow: 'priority=7,in_port={ofport},actions=meter:404'}\n")
	h.Start()
	h.awaitExtension("static_flows", control.Degraded, "static-flows.yaml:6: ", "tunnel_types")
	h.wire(a1, a2)
	h.AwaitLog("conflicts", "static-flows.yaml:4", "winner=firewall")
	h.AwaitLog("conflicts", "static-flows.yaml:5", "winner=forwarding")
	h.AwaitLog("static-flows.yaml:7", "refused")
	h.expectReach(a1, a2)
	h.check(h.drops(a1, a2, 25), "the good entry is not in force")
}
