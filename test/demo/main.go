// Command demo shows the agent at work on a private Open vSwitch. It needs no root, asks nothing, and
// fails if anything is not as it says. Run it with "make demo".
package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

var (
	web1, web2 = testlab.NewEndpoint("web1", 11), testlab.NewEndpoint("web2", 12)
	db1        = testlab.NewEndpoint("db1", 21)

	network = "networks:\n" +
		"  - {id: web, network_type: vxlan, segmentation_id: 100}\n" +
		"  - {id: db, network_type: vxlan, segmentation_id: 200}\n" +
		"ports:\n" + web1.On("web") + web2.On("web") + db1.On("db")
)

const (
	noMail = "- bridge: br-int\n  each_port: true\n  flow: table=0,priority=200,in_port={ofport},tcp,tp_dst=25,actions=drop\n"
	noSSDP = "- bridge: br-int\n  flow: table=0,priority=200,udp,tp_dst=1900,actions=drop\n"
)

func main() {
	if !testlab.RunAsTest(func(p *testlab.Runner) { demo{Runner: p}.run() }) {
		os.Exit(1)
	}
}

type demo struct {
	*testlab.Runner
	h *agentlab.Host
}

func (d demo) run() {
	step("Starting a private Open vSwitch, and l2agent with the static_flows extension")
	h := agentlab.NewHost(d.Runner, "bin/l2agent")
	d.h = h
	h.Configure("[agent]\ntunnel_types = vxlan\nextensions = static_flows\n")
	h.Write("network.yaml", network)
	h.Write("static-flows.yaml", noMail+noSSDP)
	show("network.yaml", network)
	show("static-flows.yaml", noMail+noSSDP)
	h.Start()

	step("Plugging in three guests")
	h.PlugGuests(web1, web2, db1)
	h.Control().AwaitActive(web1.Name, web2.Name, db1.Name)
	d.agentctl("ports")

	step("Sending packets")
	d.packets()

	step("The flows, by owner")
	d.agentctl("dump-flows", "br-int", "--owner", "static_flows")
	d.agentctl("dump-flows", "br-int", "--owner", "forwarding")
	d.agentctl("dump-flows", "br-int", "--owner", "firewall", "--port", "web1")

	step("Killing the agent with SIGKILL: the switch goes on forwarding")
	h.Agent.Kill()
	d.packets()

	step("While it is down: the port 1900 entry leaves the file, and an operator adds a flow by hand")
	h.Write("static-flows.yaml", noMail)
	h.Ofctl("add-flow", "br-int", "cookie=0xbeef,table=200,priority=5,actions=drop")
	d.restart()
	d.agentctl("dump-flows", "br-int", "--owner", "static_flows")
	d.agentctl("dump-flows", "br-int", "--owner", "foreign")
	d.packets()
	d.diagnose()
	step("Done. The private switch is now removed.")
}

func (d demo) diagnose() {
	const culprit = "priority=900,tcp"
	step("An outage: someone adds a flow that drops all TCP")
	d.h.Ofctl("add-flow", "br-int", "cookie=0xbad,"+culprit+",actions=drop")
	if d.h.Reaches(web1, web2) {
		d.Fatalf("web1 still reaches web2")
	}
	fmt.Println("web1 -> web2 tcp/80: lost")
	d.agentctlSaysNo("a foreign flow on br-int outranks", "doctor")
	d.agentctlSaysNo("dropped: by a foreign flow", "trace", "--from", web1.IP.String(), "--to", web2.IP.String(), "--tcp", "80")

	step("Applying the remedy")
	d.h.Ofctl("--strict", "del-flows", "br-int", culprit)
	d.agentctl("doctor")
	d.packets()
	d.agentctl("events", "--port", "web1")
}

func (d demo) restart() {
	step("Starting the agent again")
	before := strings.Split(d.h.Flows("br-int"), "\n")
	d.h.Start()
	after := d.h.Flows("br-int")
	var gone []string
	for _, f := range before {
		if !strings.Contains(after+"\n", f+"\n") {
			gone = append(gone, f)
		}
	}
	added, deleted := d.h.Control().Written()
	fmt.Printf("flows on br-int before: %d; written: %d; removed as stale: %d\n", len(before), added, deleted)
	show("removed", strings.Join(gone, "\n")+"\n")
	if added != 0 || deleted != 1 || len(gone) != 1 || !strings.Contains(gone[0], "tp_dst=1900") {
		d.Fatalf("the restart should have removed the port 1900 flow, and written nothing")
	}
}

func (d demo) packets() {
	for _, c := range []struct {
		to     testlab.Endpoint
		port   uint16
		reason string
	}{{web2, 80, ""}, {web2, 25, "static_flows"}, {db1, 80, "network isolation"}} {
		fate := "delivered"
		delivered := d.h.Delivered(web1.Name, c.to.Name, testlab.TCP(web1, c.to, c.port))
		if !delivered {
			fate = "dropped by " + c.reason
		}
		if delivered != (c.reason == "") {
			d.Fatalf("web1 -> %s tcp/%d: delivered is %t", c.to.Name, c.port, delivered)
		}
		fmt.Printf("web1 -> %-4s tcp/%d: %s\n", c.to.Name, c.port, fate)
	}
}

func (d demo) agentctl(args ...string) {
	cmd := d.command(args)
	cmd.Stdout = os.Stdout
	if err := cmd.Run(); err != nil {
		d.Fatalf("agentctl: %v", err)
	}
}

func (d demo) agentctlSaysNo(reason string, args ...string) {
	const exitNo = 4
	cmd := d.command(args)
	out, err := cmd.Output()
	fmt.Print(string(out))
	if cmd.ProcessState.ExitCode() != exitNo || !strings.Contains(string(out), reason) {
		d.Fatalf("agentctl should have said %q: %v", reason, err)
	}
}

func (d demo) command(args []string) *exec.Cmd {
	fmt.Printf("\n$ agentctl %s\n", strings.Join(args, " "))
	cmd := exec.Command("bin/agentctl", append(args, "--socket", d.h.Socket())...)
	cmd.Stderr = os.Stderr
	return cmd
}

func step(title string) { fmt.Printf("\n== %s\n", title) }

func show(name, text string) {
	fmt.Printf("%s:\n", name)
	for line := range strings.Lines(text) {
		fmt.Print("    ", line)
	}
}
