package agentlab

import (
	"context"

	"github.com/google/go-cmp/cmp"
)

// DryRun runs our agent with --dry-run beside whichever agent runs, and fails the test unless it ends with 0
// and leaves the switch and the server's database as they were. Nothing may change meanwhile.
func (h *Compute) DryRun() DryRunResult {
	h.T.Helper()
	if h.Python.Running() {
		h.AwaitPythonRest()
	}
	// Each change of a port or a trunk raises a revision in standardattributes.
	const checksums = "CHECKSUM TABLE standardattributes, ports, ml2_port_bindings, ml2_distributed_port_bindings, provisioningblocks, " +
		"dvr_host_macs, ml2_vxlan_endpoints, ml2_gre_endpoints, ml2_geneve_endpoints"
	before := h.Server.SQL(checksums)
	cmd := h.Command(context.Background(), h.program, append([]string{"--dry-run"}, h.Args...)...)
	f := DryRun(h.T, h.Switch, cmd)
	if diff := cmp.Diff(before, h.Server.SQL(checksums)); diff != "" || f.Code != 0 {
		h.T.Fatalf("the dry run: %s\nthe server's tables:\n%s", f, diff)
	}
	return f
}
