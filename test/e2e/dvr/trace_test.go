package dvr_test

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// remoteShell writes a stand-in for ssh, which runs a command where a host's agent and routers can be seen.
func (c *cloud) remoteShell(t *testing.T, hosts ...*host) (path string) {
	script := "host=$1\nshift\nPATH=" + filepath.Dir(agentlab.Self(t, "agentctl")) + ":$PATH\ncase $host in\n"
	for _, h := range hosts {
		script += fmt.Sprintf("%s) OS_DEFAULT__STATE_PATH=%s exec nsenter --target %d --mount --net unshare --mount-proc \"$@\" ;;\n", h.Name, h.Dir, h.l3.PID())
	}
	return "sh " + c.a.WriteFile("ssh", script+"esac\n")
}

// expectTrace runs agentctl on a host, and wants its output to match a pattern.
func expectTrace(t *testing.T, shell string, on *host, code int, pattern string, args ...string) {
	t.Helper()
	words := append(strings.Fields(shell), on.Name, "agentctl", "trace")
	cmd := exec.Command(words[0], append(words[1:], args...)...)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !regexp.MustCompile("(?s)"+pattern).Match(out) {
		t.Errorf("trace %s exits with %d, and should have %q:\n%s", args, cmd.ProcessState.ExitCode(), pattern, out)
	}
}

// tracesAllTheWay follows what the other steps have seen arrive.
func (e *edge) tracesAllTheWay(t *testing.T) {
	shell := e.remoteShell(t, e.a, e.b)
	expect := func(on *host, code int, pattern, from string, to netip.Addr, more ...string) {
		t.Helper()
		expectTrace(t, shell, on, code, pattern, append([]string{"--from", from, "--to", to.String(), "--exec", shell + " {host}"}, more...)...)
	}
	delivered := func(portID string) string { return "\ndelivered: [^\n]*to port " + portID }
	for i, n := range []*network{e.vxlan, e.vlan} {
		other, own, central := []*network{e.vlan, e.vxlan}[i], e.distributed[i], e.centralised[i]
		expect(e.a, 0, "qrouter-.*"+delivered(other.a.PortID), n.a.PortID, other.a.IP)
		expect(e.a, 0, "qrouter-.*on "+e.b.Name+".*"+delivered(other.b.PortID), n.a.PortID, other.b.IP)
		expect(e.a, 4, "\ndropped: on host "+e.b.Name+", no ingress rule of group ping", n.a.PortID, other.b.IP, "--tcp", "22")
		expect(e.a, 0, "qrouter-.*snat-.*its source "+n.a.IP.String()+" becomes.*"+delivered(e.outside.PortID), n.a.PortID, e.outside.IP)
		expect(e.a, 0, "becomes "+own.floating.String()+".*fip-.*"+delivered(e.outside.PortID), own.PortID, e.outside.IP)
		expect(e.a, 0, "fip-.*becomes "+own.fixed.String()+".*"+delivered(own.PortID), e.outside.IP.String(), own.floating)
		expect(e.b, 0, "snat-.*becomes "+central.fixed.String()+".*"+delivered(central.PortID), e.outside.PortID, central.floating)
		expect(e.a, 0, "\ndelivered: to the router itself", n.a.PortID, netip.MustParseAddr(n.subnets[0].GatewayIP))
	}
	expect(e.a, 4, "\ndropped: no ingress rule of group closed", e.outside.IP.String(), e.closed.floating)
	expect(e.a, 4, "\ndropped: it has 1451 bytes, and qr-.* has MTU 1450", e.vlan.a.PortID, e.vxlan.b.IP, "--size", "1451")
	e.vlan.a.AwaitPing(e.vxlan.b.IP)
	expect(e.a, 0, delivered(e.vxlan.b.PortID), e.vlan.a.PortID, e.vxlan.b.IP, "--size", "1450")

	// Where the routers cannot be seen, it does not guess.
	out, _, code := agentlab.Agentctl(e.a.Dir+"/l2agent.sock", "trace", "--from", e.vxlan.a.PortID, "--to", e.vlan.a.IP.String())
	if code != 4 || testlab.CountLines(out, "unknown: it is delivered to a router") != 1 {
		t.Errorf("exit code %d:\n%s", code, out)
	}
}
