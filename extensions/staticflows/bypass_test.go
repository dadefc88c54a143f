package staticflows_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/extensions/staticflows"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
)

func TestEachEntryDeclaresItsOwnBypass(t *testing.T) {
	const (
		marks    = "- {bridge: br-int, flow: 'priority=100,ip,metadata=0,actions=mod_nw_tos:104,set_field:1->metadata,resubmit(,0)'}\n"
		ssh      = "- {bridge: br-int, bypasses_filters: true, each_port: true, flow: 'priority=200,in_port={ofport},tcp,tp_dst=22,actions=normal'}\n"
		telnet   = "- {bridge: br-int, flow: 'priority=200,tcp,tp_dst=23,actions=normal'}\n"
		intruder = "- {bridge: br-int, bypasses_filters: true, flow: 'table=113,actions=resubmit(,114)'}\n"
		member   = "security_groups: [web]"
	)
	path := filepath.Join(t.TempDir(), "flows.yaml")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(marks)
	h := agenttest.Start(t, agenttest.Options{
		Config:    "[static_flows]\npath = " + path,
		Resources: "security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}]",
		Ports:     []agenttest.Port{{ID: "a", Fields: member}, {ID: "b", Fields: member}},
	}, staticflows.New)
	a, b := h.Port("a"), h.Port("b")
	awaitDeclared := func(want bool) {
		t.Helper()
		testlab.Eventually(t, "the declaration to follow the file", func() bool {
			list, err := agentclient.New(t, h.Dir()).Extensions(t.Context())
			return err == nil && list[0].BypassesFilters == want
		})
		h.Settle()
	}
	awaitFault := func(parts ...string) {
		t.Helper()
		testlab.Eventually(t, strings.Join(parts, " "), func() bool { return testlab.CountLines(strings.Join(h.Problems(), "\n"), parts...) > 0 })
	}
	awaitDeclared(false)
	h.Send(a, agenttest.TCP(a, b, 22)).ExpectDropped()
	if got := h.Send(a, agenttest.TCP(a, b, 80)).At(b); got == nil || got[15] != 104 {
		t.Errorf("the marked packet arrives as %x", got)
	}

	write(ssh + telnet + intruder)
	awaitFault("flows.yaml:2:", "NORMAL", "bypasses_filters: true")
	awaitFault("flows.yaml:3:", "table 113")
	awaitDeclared(true)
	h.Send(a, agenttest.TCP(a, b, 22)).ExpectDelivered(b)
	h.Send(a, agenttest.TCP(a, b, 23)).ExpectDropped()

	// An upgrade finds such an entry installed and undeclared. Its flow stays, and so do the guests.
	write(strings.Replace(ssh, "bypasses_filters: true, ", "", 1))
	h.Restart()
	awaitFault("flows.yaml:1:", "bypasses_filters: true")
	h.Send(a, agenttest.TCP(a, b, 22)).ExpectDelivered(b)
	h.Send(a, agenttest.TCP(a, b, 80)).ExpectDelivered(b)

	write(ssh)
	awaitDeclared(true)
	h.AwaitReady()
	write("[]")
	awaitDeclared(false)
	h.Send(b, agenttest.TCP(b, a, 22)).ExpectDropped()
	h.Send(b, agenttest.TCP(b, a, 80)).ExpectDelivered(a)
}
