package standalone_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func (h host) dumpFlows(args ...string) []control.Flow {
	h.t.Helper()
	out, errs, code := h.agentctl(append([]string{"dump-flows", "--json"}, args...)...)
	var flows []control.Flow
	h.check(code == 0 && json.Unmarshal([]byte(out), &flows) == nil && flows != nil, "dump-flows %q: %d\n%s%s", args, code, out, errs)
	return flows
}

// The environment of this process says where the switch is, so this test runs alone.
func TestDumpFlows(t *testing.T) {
	r := agentlab.NewHost(t, agentlab.Self(t, agentlab.AgentName))
	t.Setenv("OVS_RUNDIR", r.Dir)
	h := host{r, r.Control(), t}
	h.Configure(mappings + withStaticFlows)
	h.Write("network.yaml", providers+fourPorts)
	h.Write("static-flows.yaml", noMail)
	h.addUplinks().wire(a1, a2, b1)
	h.check(h.drops(a1, a2, 25), "the static flow does not drop")
	h.Ofctl("add-flow", "br-int", "cookie=0xbeef,table=9,tcp,actions=fin_timeout(idle_timeout=5)")

	for _, state := range []string{"wanted", control.Unchecked} {
		all := h.dumpFlows()
		h.check(len(all) == testlab.CountLines(h.allFlows()), "%d flows, but ovs-ofctl has:\n%s", len(all), h.allFlows())

		for _, port := range []string{a1.Name, fmt.Sprint(h.OFPort(a1.Name))} {
			got := h.dumpFlows("br-int", "--owner", "static_flows", "--port", port)
			h.check(len(got) == 1, "%+v", got)
			f := got[0]
			h.check(f.Port == a1.Name && f.Packets == 1 && f.Bytes > 0 && f.TableName == "entry" && f.State == state &&
				f.Owner == "static_flows" && f.Priority == 200 && f.Actions == "drop" && strings.Contains(f.Match, "tp_dst=25"), "%+v", f)
		}
		outbound := h.dumpFlows("br-phys1", "--table", "0")[0]
		h.check(outbound.Network == "a" && outbound.Owner == "forwarding", "%+v", outbound)
		h.check(len(h.dumpFlows("--table", "Canary")) == 1 && len(h.dumpFlows("--table", "200")) == 0, "--table does not select")
		foreign := h.dumpFlows("--owner", "foreign")
		h.check(len(foreign) == 1 && foreign[0].State == "foreign" && foreign[0].Cookie == "0xbeef", "%+v", foreign)

		text, _, _ := h.agentctl("dump-flows", "br-int")
		h.check(testlab.CountLines(text, "FOREIGN 0xbeef") == 1 && testlab.CountLines(text, "0 entry", "static_flows", "port a1", "tp_dst=25") == 1, "%s", text)
		for want, args := range map[string][]string{
			"br-int, ": {"br-nope"}, "static_flows": {"--owner", "nobody"}, "transient": {"--table", "999"}, "no port": {"--port", "zz"}, "could be": {"--port", "a"},
		} {
			out, errs, code := h.agentctl(append([]string{"dump-flows", "--json"}, args...)...)
			h.check(code == 1 && out == "" && strings.Contains(errs, want), "%q: %d, %s%s", args, code, out, errs)
		}
		h.Agent.Kill() // Its socket stays behind.
	}
	h.check(os.Remove(h.Socket()) == nil && len(h.dumpFlows("br-tun")) > 0, "no dump without the socket")
}

func TestStatusPortsAndExtensions(t *testing.T) {
	h := newHost(t, mappings+withStaticFlows, providers+fourPorts).addUplinks().wire(a1)
	h.Plug("br-int", "odd", "", "", `external_ids:iface-id="evil\u001b[2J"`)
	h.AwaitPort("evil\x1b[2J", control.PortDown)
	for command, want := range map[string][][]string{
		"status":     {{"State:", "ready"}, {"Source:", "standalone"}, {"2, of which 1 active"}, {"br-phys1", "physical", "true"}},
		"ports":      {{"a1", "ACTIVE", "vlan 210"}, {`"evil\x1b[2J"`, "DOWN"}},
		"extensions": {{"static_flows", "ready", "0x4c32000300000000/0xffffffff00000000"}},
	} {
		out, _, code := h.agentctl(command)
		missing := slices.ContainsFunc(want, func(parts []string) bool { return testlab.CountLines(out, parts...) != 1 })
		h.check(code == 0 && !missing && !strings.Contains(out, "\x1b"), "%s: %d\n%s", command, code, out)
		out, _, code = h.agentctl(command, "--json")
		h.check(code == 0 && json.Valid([]byte(out)), "%s --json: %d\n%s", command, code, out)
	}
	h.check(!strings.Contains(h.Agent.Log(), "\x1b"), "an id's control characters are in the log")
	_, _, code := h.agentctl("statsu")
	h.check(code == 2, "a misspelt command exits with %d", code)
	h.Agent.Stop()
	_, errs, code := h.agentctl("status")
	h.check(code == 3 && strings.Contains(errs, "no agent is running"), "with no agent: %d, %s", code, errs)
}
