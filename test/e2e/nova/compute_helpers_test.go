package nova_test

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const python = "/usr/bin/python3"

var agentConfig = cloudlab.AgentConfig{TunnelTypes: []string{"vxlan"}, L2Population: true, Firewall: "openvswitch", Extensions: []string{"qos"}}

// hasOSVIFRow is true where os-vif gives a port a QoS row.
var hasOSVIFRow = testlab.KernelDatapath.Present && testlab.CurrentRelease.Present

// compute is a host with os-vif, which runs for as long as nova-compute would.
type compute struct {
	*agentlab.Compute
	requests *json.Encoder
	answers  *bufio.Scanner
	errorLog string
}

// vifRequest is a line of input for testdata/plug.py.
type vifRequest struct {
	Verb     string `json:"verb"`
	Instance string `json:"instance"`
	Port     string `json:"port"`
	MAC      string `json:"mac"`
	Tap      string `json:"tap"`
	Network  string `json:"network"`
	MTU      int    `json:"mtu"`
	Datapath string `json:"datapath"`
	// LinuxBridge is empty unless the plug is hybrid.
	LinuxBridge string `json:"linux_bridge"`
}

// addCompute starts no agent.
func addCompute(l *cloudlab.Lab, config cloudlab.AgentConfig) *compute {
	testlab.Need(l.T(), python)
	h := &compute{Compute: agentlab.AddCompute(l, config)}
	h.errorLog = filepath.Join(h.Dir, "os-vif.log")
	log, err := os.Create(h.errorLog)
	testlab.Check(h.T, err)
	defer log.Close()

	ctx, cancel := context.WithCancel(context.Background())
	h.T.Cleanup(cancel)
	cmd := h.Command(ctx, python, "testdata/plug.py")
	cmd.Stderr = log
	in, err := cmd.StdinPipe()
	testlab.Check(h.T, err)
	out, err := cmd.StdoutPipe()
	testlab.Check(h.T, err)
	testlab.Check(h.T, cmd.Start())
	h.T.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // It was killed.
	})
	h.requests, h.answers = json.NewEncoder(in), bufio.NewScanner(out)
	return h
}

// osVIF calls os_vif.plug or os_vif.unplug.
func (h *compute) osVIF(verb string, vm *instance) {
	h.T.Helper()
	if verb == "plug" {
		vm.readBinding(h)
	}
	err := h.requests.Encode(vifRequest{
		Verb: verb, Instance: vm.id, Port: vm.PortID, MAC: vm.MAC, Tap: vm.tapName(),
		Network: vm.network.ID, MTU: vm.network.MTU, Datapath: testlab.Datapath(), LinuxBridge: vm.linuxBridges[h],
	})
	if err != nil || !h.answers.Scan() {
		log, _ := os.ReadFile(h.errorLog) // Without it the failure says less.
		h.T.Fatalf("os-vif failed to %s on %s:\n%s", verb, h.Name, log)
	}
}

// qosTypes returns the type of each QoS row on the host.
func (h *compute) qosTypes() []string {
	return strings.Fields(h.Switch.Vsctl("--format=csv", "--no-headings", "--columns=type", "list", "QoS"))
}

// qosType returns the type of a port's QoS row, and is empty if it has none.
func (h *compute) qosType(vm *instance) string {
	row := h.Switch.Vsctl("get", "Port", vm.tapName(), "qos")
	if row == "[]" {
		return ""
	}
	return h.Switch.Vsctl("--if-exists", "get", "QoS", row, "type")
}

// awaitClean waits until nothing of an instance is left on the host.
func (h *compute) awaitClean(vm *instance) {
	h.T.Helper()
	testlab.Eventually(h.T, "the instance's rows and flows to leave "+h.Name, func() bool {
		return len(h.qosTypes()) == 0 && h.Switch.Vsctl("--bare", "list", "Queue") == "" &&
			!strings.Contains(strings.Join(h.Flows("br-int"), "\n"), vm.MAC)
	})
}
